"""The interface between `xutils score` and each kind of input file."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from xutils._engine import (
    Metric,
    create_with,
    parameters_of,
    parse_metric_name,
    plan_of,
    registered,
)
from xutils._util import pluralize
from xutils.evaluation import Evaluator
from xutils.metrics import PerSample
from xutils.reports import Report

Inputs = dict[str, Any]
"""Keyword arguments for `Evaluator.update`. Each value has one entry per sample."""


class Batch(NamedTuple):
    names: Sequence[str | int]
    inputs: Sequence[Inputs]
    """The inputs of each system."""


TABLE_FLAGS = ("pred_columns", "target_columns", "ids", "unit", "group", "formats")
SUFFIX_FLAGS = ("pred_suffix", "target_suffix")
_IMAGE_FLAGS = ("benchmark", "scale", "protocol", "luma")


def _flag(name: str, default: Any = None) -> Any:
    return field(default=default, metadata={"flag": name})


@dataclass(frozen=True)
class Request:
    """The files that `xutils score` was given, and the flags that say how to read them."""

    systems: Sequence[Path]
    targets: Sequence[Path]
    pred_columns: Sequence[str] = _flag("--pred-column", ())
    target_columns: Sequence[str] = _flag("--target-column", ())
    ids: Sequence[str] = _flag("--id", ())
    unit: str | None = _flag("--unit")
    group: str | None = _flag("--group")
    formats: Sequence[str] = _flag("--format", ())
    pred_suffix: str | None = _flag("--pred-suffix")
    target_suffix: str | None = _flag("--target-suffix")
    benchmark: str | None = _flag("--benchmark")
    scale: float | None = _flag("--scale")
    protocol: str | None = _flag("--protocol")
    luma: bool = _flag("--luma", False)
    interval: bool = _flag("--interval", False)
    csv: Path | None = _flag("--csv")  # noqa: RUF009  # `_flag` gives a `field`

    def refuse(self, reason: str, *names: str) -> None:
        """Raise if any of the named fields was given. `reason` says why it would have no effect."""
        for flag in fields(self):
            if flag.name in names and getattr(self, flag.name):
                raise ValueError(f"{reason}, so leave out {flag.metadata['flag']}")


class Job(ABC):
    """Reads the files of one or more systems, and yields batches for the metrics.

    `specs` maps each result's name to its metric as the user wrote it, such as "psnr(crop=4)".
    """

    medium: ClassVar[str]
    unit: str
    metric_names: ClassVar[tuple[str, ...]]
    fixed_options: ClassVar[tuple[str, ...]] = ()
    """The metric options that the files determine, and that the user may not change."""
    unused_flags: ClassVar[tuple[str, ...]] = TABLE_FLAGS
    takes_image_flags: ClassVar[bool] = False
    needs_target: ClassVar[bool] = True

    metrics: Mapping[str, Metric]
    size: int | None = None
    """The number of samples, if it is known before they are read."""
    system_columns: Mapping[int, str] = MappingProxyType({})
    """The column of each system that shares PRED's file with another, by the system's index."""

    def __init__(self, specs: Mapping[str, str], request: Request, resources: ExitStack) -> None:
        self.specs, self.request, self.resources = specs, request, resources
        request.refuse(f"the metrics score {self.medium}", *self.unused_flags)
        if not self.takes_image_flags:
            request.refuse(f"the metrics score {self.medium}", *_IMAGE_FLAGS)
        if self.needs_target and not request.targets:
            raise ValueError(f"{next(iter(specs))} needs targets: give TARGET after PRED")
        self.systems, self.targets = request.systems, (targets := request.targets)
        for name in map(parse_metric_name, specs.values()):
            if len(targets) > 1 and not self.takes_several_targets(name):
                raise ValueError(
                    f"{name} takes one TARGET, got {len(targets)}: for another system use --compare"
                )
        self.prepare()

    @property
    def system_names(self) -> list[str]:
        """The column or the path of each system."""
        return [self.system_columns.get(i, str(path)) for i, path in enumerate(self.systems)]

    @property
    def labels(self) -> list[str]:
        """What the output calls each system: two are `a` and `b`, as in `compare`."""
        return ["a", "b"] if len(self.systems) == 2 else self.system_names

    @abstractmethod
    def prepare(self) -> None:
        """Set `metrics`, and validate whatever can be validated before scoring starts."""

    @abstractmethod
    def batches(self) -> Generator[Batch, None, None]: ...

    def takes_several_targets(self, name: str) -> bool:
        return False

    def sample_scores(self, inputs: Inputs) -> Mapping[str, Sequence[Any]]:
        """Return one system's per-sample scores, as columns for the CSV."""
        each = compute_report({name: PerSample(m) for name, m in self.metrics.items()}, inputs)
        return {name: values.tolist() for name, values in each.items()}

    def sample_columns(self, batch: Batch) -> Mapping[str, Sequence[Any]]:
        """Return the CSV's first columns, such as the sample's name, which all systems share."""
        return {self.unit: batch.names}

    def place(self, system: int, name: str | int) -> str:
        """Describe where a sample is, for an error message."""
        return f"{self.systems[system]} against {self.targets[0]}, {self.unit} {name}"

    def report(self, evaluator: Evaluator) -> Report:
        return evaluator.compute()

    def with_names(self, report: Report, prefix: str = "") -> Report:
        """Name the classes as the files do, in the results whose names start with `prefix`."""
        return report

    def is_detail(self, name: str) -> bool:
        """Whether to show a result only in the JSON output, to keep the table short."""
        return False

    def summary(self) -> str:
        """Say how much was scored."""
        return pluralize(self.size or 0, self.unit)

    def footnotes(self) -> list[str]:
        return []

    def create(self, spec: str, **options: Any) -> Metric:
        return create_metric(spec, options, fixed=self.fixed_options)


def create_metric(
    spec: str,
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    fixed: Sequence[str] = (),
) -> Metric:
    """Create the metric that `spec` describes.

    `defaults` fill in the options that `spec` leaves out, and `overrides` replace options whether
    or not `spec` sets them. It is an error for `spec` to change an option listed in `fixed`.
    """
    metric = create_with(spec, defaults or {}, overrides or {})
    for option, default in parameters_of(registered()[parse_metric_name(spec)]).items():
        found, expected = getattr(metric, option, None), (defaults or {}).get(option, default)
        if option in fixed and found != expected:
            raise ValueError(f"{spec}: {option} is {expected!r} for these files, so leave it out")
    return metric


def compute_report(metrics: Mapping[str, Metric], inputs: Mapping[str, Any]) -> Report:
    evaluator = Evaluator(metrics)
    evaluator.update(**used_inputs(metrics, inputs))
    return evaluator.compute()


def used_inputs(metrics: Mapping[str, Metric], inputs: Mapping[str, Any]) -> Inputs:
    """Drop the inputs that no metric reads, because an `Evaluator` would reject them."""
    sources = {route.source for metric in metrics.values() for route in plan_of(metric).routes}
    return {name: values for name, values in inputs.items() if name in sources}
