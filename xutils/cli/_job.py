"""What `xutils score` needs of each kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from xutils._engine import (
    Metric,
    create_with,
    parameters_of,
    parse_metric_name,
    plan_of,
    registered,
)
from xutils.evaluation import Evaluator
from xutils.metrics import PerSample
from xutils.reports import Report

Inputs = dict[str, Any]
"""What `Evaluator.update` takes, with an entry for each sample."""


class Batch(NamedTuple):
    names: Sequence[str | int]
    inputs: Sequence[Inputs]
    """One for each system."""


TABLE_FLAGS = ("pred_columns", "target_columns", "ids", "unit", "group", "formats")
SUFFIX_FLAGS = ("pred_suffix", "target_suffix")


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

    def refuse(self, reason: str, *names: str) -> None:
        """Raise if any of these fields was given, since it would have no effect."""
        for own in fields(self):
            if own.name in names and getattr(self, own.name):
                raise ValueError(f"{reason}, so leave out {own.metadata['flag']}")


class Job(ABC):
    """The scoring of one or two systems' files. `texts` describe the metrics, by result name."""

    medium: ClassVar[str]
    unit: str
    metric_names: ClassVar[tuple[str, ...]]
    fixed_options: ClassVar[tuple[str, ...]] = ()
    """Those that the files decide."""
    unused_flags: ClassVar[tuple[str, ...]] = TABLE_FLAGS
    needs_target: ClassVar[bool] = True

    metrics: Mapping[str, Metric]
    size: int | None = None
    """The number of samples, if it is known before they are read."""

    def __init__(self, texts: Mapping[str, str], request: Request, resources: ExitStack) -> None:
        self.texts, self.request, self.resources = texts, request, resources
        request.refuse(f"the metrics score {self.medium}", *self.unused_flags)
        if self.needs_target and not request.targets:
            raise ValueError(f"{next(iter(texts))} needs the truth: give TARGET after PRED")
        self.systems, self.targets = request.systems, (targets := request.targets)
        for text in texts.values():
            if len(targets) > 1 and not self.takes_several_targets(parse_metric_name(text)):
                raise ValueError(
                    f"{parse_metric_name(text)} takes one TARGET, got {len(targets)}: for a "
                    "second system, use --compare"
                )
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Set `metrics`, and refuse what can be refused before the work starts."""

    @abstractmethod
    def batches(self) -> Generator[Batch, None, None]: ...

    def takes_several_targets(self, name: str) -> bool:
        return False

    def scores_of_each(self, inputs: Inputs) -> Mapping[str, Sequence[Any]]:
        """A system's columns in the CSV."""
        each = report_on({name: PerSample(m) for name, m in self.metrics.items()}, inputs)
        return {name: values.tolist() for name, values in each.items()}

    def facts_of_each(self, batch: Batch) -> Mapping[str, Sequence[Any]]:
        """The CSV's first columns, which hold for all systems."""
        return {self.unit: batch.names}

    def place(self, system: int, name: str | int) -> str:
        """Where a sample is, for an error message."""
        return f"{self.systems[system]} against {self.targets[0]}, {self.unit} {name}"

    def labelled(self, report: Report) -> Report:
        """The results under the names that the files give them."""
        return report

    def is_detail(self, name: str) -> bool:
        """Whether a result is left to the JSON, to keep the table short."""
        return False

    def footnotes(self) -> list[str]:
        return []

    def create(self, text: str, **options: Any) -> Metric:
        return created(text, options, fixed=self.fixed_options)


def created(
    text: str,
    defaults: Mapping[str, Any] | None = None,
    changed: Mapping[str, Any] | None = None,
    fixed: Sequence[str] = (),
) -> Metric:
    """The metric, with `defaults` where `text` states none, and `changed` options in any case.

    `text` may not change a `fixed` one.
    """
    metric = create_with(text, defaults or {}, changed or {})
    for option, default in parameters_of(registered()[parse_metric_name(text)]).items():
        found, right = getattr(metric, option, None), (defaults or {}).get(option, default)
        if option in fixed and found != right:
            raise ValueError(f"{text}: {option} is {right!r} for these files, so leave it out")
    return metric


def report_on(metrics: Mapping[str, Metric], inputs: Mapping[str, Any]) -> Report:
    evaluator = Evaluator(metrics)
    evaluator.update(**read_by(metrics, inputs))
    return evaluator.compute()


def read_by(metrics: Mapping[str, Metric], inputs: Mapping[str, Any]) -> Inputs:
    """Without the inputs that none of the metrics reads, which an `Evaluator` would refuse."""
    sources = {route.source for metric in metrics.values() for route in plan_of(metric).routes}
    return {name: values for name, values in inputs.items() if name in sources}
