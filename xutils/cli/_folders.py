"""Folders of files, which threads read and score a pair at a time. A result is their mean."""

from abc import abstractmethod
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xutils._engine import Metric, SampleMean, parse_metric_name, registered
from xutils._statistics import UNBOUNDED
from xutils.cli._job import Batch, Job
from xutils.cli._memory import Budget, Reserve, check_room, naming_out_of_memory
from xutils.cli._pairing import paired_files
from xutils.cli._threads import map_ahead


class Signal(NamedTuple):
    values: np.ndarray[Any, Any]
    """Channels first."""
    form: Mapping[str, str]
    """What its partner must have too, each with the cure if it has not."""
    options: tuple[tuple[str, Any], ...]
    """What the file tells a metric."""


@dataclass(frozen=True)
class _MeanScore(SampleMean):
    """The mean of the scores that a registered metric gave. Its intervals keep to their bounds."""

    name: str

    batch_ndim = 1

    @property
    def result_bounds(self) -> tuple[float, float]:
        bounds = getattr(registered()[self.name], "result_bounds", None)
        return bounds if isinstance(bounds, tuple) else UNBOUNDED

    def per_sample(self, batch: Any, values: Any) -> Any:
        return values


class FolderJob(Job):
    unit = "file"
    extensions: ClassVar[tuple[str, ...]]

    @abstractmethod
    def read(self, path: str, reserve: Reserve) -> Signal:
        """Check the size that the file's header gives, `reserve` that size, and then decode."""

    def check(self, path: str, target: Signal, metrics: Mapping[str, Metric]) -> None:
        """Raise if these metrics would give this target a score that means nothing."""

    def target_for(self, pred: Signal, target: Signal, metrics: Mapping[str, Metric]) -> Signal:
        """The target as it is compared with this prediction."""
        return target

    def prepare(self) -> None:
        self._budget = Budget()
        self._scorers: dict[Any, dict[str, Metric]] = {}
        self._columns = {name: f"score{i}" for i, name in enumerate(self.texts)}
        self.metrics = {
            name: _MeanScore(parse_metric_name(text)).on(values=self._columns[name])
            for name, text in self.texts.items()
        }
        self.files = paired_files(self.request, self.extensions)
        self.size = len(self.files)

    def batches(self) -> Generator[Batch, None, None]:
        with closing(map_ahead(self._scored, self.files.values())) as results:
            for name, inputs in zip(self.files, results, strict=True):
                yield Batch([name], inputs)

    def _scored(self, paths: list[str]) -> list[dict[str, list[float]]]:
        *pred_paths, target_path = paths
        with self._budget.reservation() as reserve:
            with naming_out_of_memory(target_path):
                target = self.signal_of(target_path, reserve)
                self.check(target_path, target, self._scorers_for(target.options))
            scores = []
            for path in pred_paths:
                with naming_out_of_memory(path):
                    scores.append(self._scores(path, target, target_path))
            return scores

    def _scores(self, path: str, target: Signal, target_path: str) -> dict[str, list[float]]:
        pred, scorers = self.signal_of(path), self._scorers_for(target.options)
        try:
            target = self.target_for(pred, target, scorers)
        except ValueError as error:
            raise ValueError(f"{path} against {target_path}: {error}") from error
        for (own, cure), true in zip(pred.form.items(), target.form, strict=True):
            if own != true:
                raise ValueError(f"{path} has {own}, but {target_path} has {true}: {cure}")
        scores = {}
        try:
            for name, metric in scorers.items():
                state = metric.update(metric.init(), pred.values[None], target.values[None])
                if np.isnan(value := float(metric.compute(state))):
                    raise ValueError(f"its {name} is undefined: check the values, or remove it")
                scores[self._columns[name]] = [value]
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return scores

    def signal_of(self, path: str, reserve: Reserve = check_room) -> Signal:
        try:
            signal = self.read(path, reserve)
        except (ModuleNotFoundError, MemoryError):
            raise
        except Exception as error:  # a decoder raises what it likes
            cause = getattr(error, "strerror", None) or error
            raise ValueError(f"cannot read {path}: {cause}") from error
        if signal.values.dtype.kind == "f" and not np.isfinite(signal.values).all():
            raise ValueError(f"{path} holds NaN or infinite values: mend what wrote it")
        return signal

    def _scorers_for(self, options: tuple[tuple[str, Any], ...]) -> dict[str, Metric]:
        if options not in self._scorers:
            texts = self.texts.items()
            self._scorers[options] = {n: self.create(text, **dict(options)) for n, text in texts}
        return self._scorers[options]
