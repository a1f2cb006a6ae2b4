"""Scoring folders of files. Threads score each pair of files, and the result is the mean."""

from abc import abstractmethod
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xutils._engine import Metric, SampleMean, parse_metric_name, registered
from xutils._statistics import UNBOUNDED
from xutils.cli._job import Batch, Job
from xutils.cli._media.memory import Budget, Reserve, check_memory, naming_out_of_memory
from xutils.cli._media.pairing import paired_files
from xutils.cli._media.threads import map_ahead


class Signal(NamedTuple):
    """A decoded image or audio file."""

    values: np.ndarray[Any, Any]
    """The pixels or samples, with the channel axis first."""
    properties: Mapping[str, str]
    """Descriptions ("2 channels") that must match the paired file's, each mapped to its cure."""
    options: tuple[tuple[str, Any], ...]
    """The metric options that the file determines, such as its sample rate."""


@dataclass(frozen=True)
class _MeanScore(SampleMean):
    """The mean of per-file scores. It has the bounds and direction of the metric called `name`."""

    name: str

    @property
    def result_bounds(self) -> tuple[float, float]:
        bounds = getattr(registered()[self.name], "result_bounds", None)
        return bounds if isinstance(bounds, tuple) else UNBOUNDED

    @property
    def higher_is_better(self) -> bool | None:
        direction = getattr(registered()[self.name], "higher_is_better", None)
        return direction if isinstance(direction, bool) else None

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
        """Return the target, converted as needed for comparison with this prediction."""
        return target

    def prepare(self) -> None:
        self._budget = Budget()
        self._scorers: dict[Any, dict[str, Metric]] = {}
        self._columns = {name: f"score{i}" for i, name in enumerate(self.specs)}
        self.metrics = {
            name: _MeanScore(parse_metric_name(spec)).on(values=self._columns[name])
            for name, spec in self.specs.items()
        }
        self.files = paired_files(self.request, self.extensions)
        self.size = len(self.files)

    def batches(self) -> Generator[Batch, None, None]:
        with closing(map_ahead(self._score_systems, self.files.values())) as results:
            for name, inputs in zip(self.files, results, strict=True):
                yield Batch([name], inputs)

    def _score_systems(self, paths: list[str]) -> list[dict[str, list[float]]]:
        *pred_paths, target_path = paths
        with self._budget.reservation() as reserve:
            with naming_out_of_memory(target_path):
                target = self.load(target_path, reserve)
                self.check(target_path, target, self._scorers_for(target.options))
            scores = []
            for path in pred_paths:
                with naming_out_of_memory(path):
                    scores.append(self._score_file(path, target, target_path))
            return scores

    def _score_file(self, path: str, target: Signal, target_path: str) -> dict[str, list[float]]:
        pred, scorers = self.load(path), self._scorers_for(target.options)
        try:
            target = self.target_for(pred, target, scorers)
        except ValueError as error:
            raise ValueError(f"{path} against {target_path}: {error}") from error
        for (found, cure), wanted in zip(pred.properties.items(), target.properties, strict=True):
            if found != wanted:
                raise ValueError(f"{path} has {found}, but {target_path} has {wanted}: {cure}")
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

    def load(self, path: str, reserve: Reserve = check_memory) -> Signal:
        try:
            signal = self.read(path, reserve)
        except (ModuleNotFoundError, MemoryError):
            raise
        except Exception as error:  # decoders raise many types of exception
            cause = getattr(error, "strerror", None) or error
            raise ValueError(f"cannot read {path}: {cause}") from error
        if signal.values.dtype.kind == "f" and not np.isfinite(signal.values).all():
            raise ValueError(f"{path} holds NaN or infinite values: fix what wrote it")
        return signal

    def _scorers_for(self, options: tuple[tuple[str, Any], ...]) -> dict[str, Metric]:
        if options not in self._scorers:
            specs = self.specs.items()
            self._scorers[options] = {n: self.create(spec, **dict(options)) for n, spec in specs}
        return self._scorers[options]
