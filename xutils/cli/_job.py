"""What `xutils score` needs of each kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from xutils._engine import Metric, create_with, name_in, parameters_of, registered
from xutils.evaluation import Evaluator, Report
from xutils.metrics import PerSample

Inputs = dict[str, list[Any]]
"""What `Evaluator.update` takes, with an entry for each sample."""


class Batch(NamedTuple):
    names: Sequence[str | int]
    inputs: Sequence[Inputs]
    """One for each system."""


@dataclass(frozen=True)
class Request:
    """The files that `xutils score` was given, and the flags that say how to read them."""

    systems: Sequence[Path]
    targets: Sequence[Path]
    pred_suffix: str | None = None
    target_suffix: str | None = None


class Job(ABC):
    """The scoring of one or two systems' files. `texts` describe the metrics, by result name."""

    medium: ClassVar[str]
    unit: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]
    fixed_options: ClassVar[tuple[str, ...]] = ()
    """Those that the files decide."""

    metrics: Mapping[str, Metric]
    size: int | None = None
    """The number of samples, if it is known before they are read."""

    def __init__(self, texts: Mapping[str, str], request: Request) -> None:
        self.texts, self.request = texts, request
        self.systems, self.targets = request.systems, (targets := request.targets)
        for text in texts.values():
            if len(targets) > 1 and not self.takes_several_targets(name_in(text)):
                raise ValueError(
                    f"{name_in(text)} takes one TARGET, got {len(targets)}: for a second system, "
                    "use --compare"
                )
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Set `metrics`, and refuse what can be refused before the work starts."""

    @abstractmethod
    def batches(self) -> Generator[Batch, None, None]: ...

    def takes_several_targets(self, name: str) -> bool:
        return False

    def scores_of_each(self, inputs: Inputs) -> Mapping[str, Sequence[float]]:
        each = report_on({name: PerSample(m) for name, m in self.metrics.items()}, inputs)
        return {name: values.tolist() for name, values in each.items()}

    def labelled(self, report: Report) -> Report:
        """The results under the names that the files give them."""
        return report

    def is_detail(self, name: str) -> bool:
        """Whether a result is left to the JSON, to keep the table short."""
        return False

    def footnotes(self) -> list[str]:
        return []

    def create(self, text: str, **options: Any) -> Metric:
        """The metric, with `options` where `text` states none. It may not change a fixed one."""
        metric = create_with(text, options)
        for option, default in parameters_of(registered()[name_in(text)]).items():
            found, right = getattr(metric, option, None), options.get(option, default)
            if option in self.fixed_options and found != right:
                raise ValueError(f"{text}: {option} is {right!r} for these files, so leave it out")
        return metric


def report_on(metrics: Mapping[str, Metric], inputs: Mapping[str, Any]) -> Report:
    evaluator = Evaluator(metrics)
    evaluator.update(**inputs)
    return evaluator.compute()
