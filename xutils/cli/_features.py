"""Scoring files of features or of their statistics, and writing those statistics."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from xutils._engine import parse_metric_name
from xutils._util import pluralize
from xutils.cli._feature_files import FeatureFile, open_features
from xutils.cli._job import SUFFIX_FLAGS, Batch, Job
from xutils.evaluation import Evaluator
from xutils.metrics import FrechetDistance, Statistics
from xutils.reports import Report


class FeatureJob(Job):
    medium = "sets of features"
    unit = "sample"
    metric_names = ("frechet_distance", "kernel_distance", "prdc")
    fixed_options = ("num_features", "reference")
    unused_flags = ("ids", "unit", "group", "formats", "interval", "csv", *SUFFIX_FLAGS)

    def prepare(self) -> None:
        if len(self.systems) > 1:
            raise ValueError("--compare pairs the rows of tables or .npy files: score each alone")
        names = {parse_metric_name(spec) for spec in self.specs.values()}
        takes_statistics, request = names == {"frechet_distance"}, self.request
        pred = self._open(self.systems[0], request.pred_columns, "pred", takes_statistics)
        target = self._open(self.targets[0], request.target_columns, "target", takes_statistics)
        if pred.width != target.width:
            raise ValueError(
                f"{self.systems[0]} has {pred.width} features, but {self.targets[0]} has "
                f"{target.width}: use the same network and layer, and a row for each sample"
            )
        self._sides = pred, target
        self._statistics = [side for side in self._sides if isinstance(side, Statistics)]
        # The Fréchet distance is symmetric, so either side's statistics can be its reference.
        files = [side for side in self._sides if isinstance(side, FeatureFile)]
        self._files = dict(zip(("pred", "target"), files, strict=False))
        options = {"num_features": pred.width, "reference": next(iter(self._statistics), None)}
        self.metrics = {key: self.create(spec, **options) for key, spec in self.specs.items()}
        for key, metric in self.metrics.items():
            for file in files:
                file.require(getattr(metric, "k", 1) + 1, key)
        self.size = sum(file.rows for file in files)

    def _open(
        self, path: Path, keys: Sequence[str], side: str, or_statistics: bool
    ) -> FeatureFile | Statistics:
        flag = f"--{side}-column"
        if len(keys) > 1:
            raise ValueError(f"features are one array, so give {flag} once")
        key = next(iter(keys), None)
        return open_features(path, key, flag, self.resources, or_statistics=or_statistics)

    def batches(self) -> Generator[Batch, None, None]:
        for side, file in self._files.items():
            for rows, block in file.blocks():
                yield Batch(rows, [{side: block}])

    def report(self, evaluator: Evaluator) -> Report:
        if self._files:
            return evaluator.compute()
        pred, target = self._statistics
        return Report(dict.fromkeys(self.metrics, pred.distance_to(target)))

    def summary(self) -> str:
        pred, target = (
            f"{pluralize(side.rows, self.unit)} of {side.name}"
            if isinstance(side, FeatureFile)
            else f"the statistics of {side.name}"
            for side in self._sides
        )
        return f"{pred} against {target}, with {pluralize(self._sides[0].width, 'feature')}"


def write_statistics(source: Path, key: str | None, path: Path) -> str:
    """Write the statistics of the features in `source`, and return a line that says so."""
    Statistics.check_path(path)
    if path.exists():
        raise ValueError(f"{path} exists: choose another name for the statistics, or delete it")
    with ExitStack() as resources:
        opened = open_features(source, key, "--column", resources, or_statistics=False)
        file = cast(FeatureFile, opened)
        file.require(2, "a covariance")
        metric = FrechetDistance(file.width)
        state = metric.init()
        for _, block in file.blocks():
            state = metric.update(state, target=block)
    metric.save_statistics(path, state)
    return f"{path}: mu and sigma of {file.rows} samples, with {pluralize(file.width, 'feature')}"
