"""The Fréchet distance of features, also against stored statistics."""

import os
from collections.abc import Mapping
from typing import Any, cast

from xutils._engine import (
    Ambiguity,
    Batch,
    Covariance,
    Gaussian,
    built_in,
    describe,
    plan_of,
)
from xutils._util import InputError, PathLike, check_choice
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.float_range import check_moments, limits_of_moments
from xutils.metrics.image._feature_sets import SIDES, FeatureMetric
from xutils.metrics.image._frechet import squared_frechet_distance
from xutils.metrics.image._statistics_file import Statistics, write_statistics

_MAX_FEATURES = 2**14  # each covariance matrix then takes 2 GiB


@built_in("frechet_distance")
class FrechetDistance(FeatureMetric):
    """The squared Fréchet distance between Gaussians fitted to two sets of features, as in FID.

    `|m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2))`, for the sets' means `m` and sample covariances `C`.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both. The result is NaN unless each set has at least two samples.
    `num_features` may be at most 16,384.

    The result stays accurate for features far from zero, and for fewer samples than features.
    Matrix products use float64, even on JAX without x64. A device without float64, such as a TPU,
    uses float32 instead. Run on a CPU, the float32 form was 0.03% too low for a generator that had
    collapsed to 3 of 128 directions.

    A `reference` file is read once, when the metric is created. Its other arrays are ignored, and
    nothing is unpickled. A `sigma` raises an error if it is in half precision, or if its negative
    eigenvalues exceed float32's rounding errors. The state records a hash of the statistics, so it
    loads and merges after the file has moved, but not with other statistics. With a `reference`,
    passing `target` raises an error. If other metrics need `target`, use `.on(target=None)`.

    Reference: Heusel et al., "GANs Trained by a Two Time-Scale Update Rule Converge to a Local Nash
    Equilibrium", 2017.

    Args:
        reference: The statistics of the real samples, in place of `target`: an `.npz` file of `mu`
            and `sigma`, as pytorch-fid or `save_statistics` writes it, or a dict of the two.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"fid": M.FrechetDistance(num_features=1)})
    >>> evaluator.update(target=[[-1.0], [0.0], [1.0]])  # mean 0, variance 1
    >>> evaluator.update(pred=[[1.0], [3.0], [5.0]])  # mean 3, variance 4
    >>> round(evaluator.compute()["fid"], 3)
    10.0
    """

    reference: PathLike | Mapping[str, Any] | Statistics | None = None

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        if self.num_features > _MAX_FEATURES:
            raise InputError(
                f"keeps a matrix of num_features squared, and takes at most {_MAX_FEATURES:,}, "
                f"got {self.num_features:,}: pool the features, or use KernelDistance"
            )
        if self.reference is not None:
            object.__setattr__(self, "reference", _statistics(self.reference, self.num_features))

    def fields(self) -> Mapping[str, kinds.Kind]:
        sides = SIDES if self.reference is None else ("pred",)
        return {self._field(side): Covariance(variables=self.num_features) for side in sides}

    def _field(self, side: str) -> str:
        """Name a side's field after the reference, so that the state fits no other reference."""
        if self.reference is None:
            return side
        return f"{side}_against_{cast(Statistics, self.reference).digest}"

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        if self.reference is not None and target is not None:
            raise InputError(
                "got target, but reference= stands for the real samples: leave out one of them. "
                "If target is for other metrics, write .on(target=None)"
            )
        if self.reference is not None and pred is None and "target" in dict(self._sources):
            return {}  # the batch holds only the target of other metrics
        sides = super().measure(batch, pred, target)
        for features in sides.values():
            check_moments(batch, "features", features)
        return {self._field(side): features for side, features in sides.items()}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_moments("features")

    def result(self, ops: Kernels, totals: Mapping[str, Gaussian]) -> Array:
        pred, reference = totals[self._field("pred")], cast("Statistics | None", self.reference)
        target = totals["target"] if reference is None else reference.as_gaussian(ops, pred.mean)
        return squared_frechet_distance(ops, pred, target)

    def save_statistics(
        self, path: PathLike, state: Mapping[str, Any], side: str = "target"
    ) -> None:
        """Write one side's `mu` and `sigma` in float64, for `reference=` or for pytorch-fid.

        Args:
            path: The file to write, which ends in `.npz`.
            state: The result of `update`, `merge` or `sync`, or the `state_dict()` of an
                `Evaluator` that has this metric. With several processes, merge or sync first.
            side: "target" for the real samples, or "pred" for the generated ones.
        """
        check_choice("side", side, SIDES if self.reference is None else ("pred",))
        _, totals = plan_of(self).validated_totals(self._fields_in(state))
        total = totals[self._field(side)]
        if total.rows < 2 or total.weight <= 1:
            raise InputError(
                f"{side} has {total.rows:.0f} samples of weight {total.weight:g}, but a covariance "
                f"needs two: update with {side}=features, or choose the other side with side="
            )
        write_statistics(path, total)

    def _fields_in(self, state: Mapping[str, Any]) -> dict[str, Any]:
        plan, own = plan_of(self), describe(self)
        if isinstance(state, Mapping) and "bad_weights" in state:
            return plan.fields_on(host(), dict(state), None)
        if not isinstance(state, Mapping) or not {"metrics", "fields"} <= set(state):
            raise InputError(
                "save_statistics takes a state: pass evaluator.state_dict(), or what "
                "metric.update made of metric.init()"
            )
        names = [name for name, stored in state["metrics"].items() if stored == own]
        if len(names) != 1:
            raise InputError(
                f"the evaluator must have {own} once, but it has {state['metrics']}: call "
                "save_statistics on its own metric, which no wrapper may enclose"
            )
        # "echo" holds the samples that this process shares with another, as `compute` counts them.
        return plan.merge_saved(
            *[state[key][names[0]] for key in ("fields", "echo") if key in state]
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the reference's arrays, so that the pickle needs no file and no private class."""
        state = super().__getstate__()
        if isinstance(self.reference, Statistics):
            state["reference"] = {"mu": self.reference.mu, "sigma": self.reference.sigma}
        return state


def _statistics(reference: object, num_features: int) -> Statistics:
    if isinstance(reference, (str, os.PathLike)):
        reference = Statistics.read(reference)
    elif isinstance(reference, Mapping):
        reference = Statistics(reference, "reference")
    if not isinstance(reference, Statistics):
        raise InputError(
            "reference must be the path of an .npz file, or a dict of mu and sigma, got "
            f"{type(reference).__name__}"
        )
    if reference.width != num_features:
        raise InputError(
            f"reference has statistics of {reference.width} features, but num_features="
            f"{num_features}: use statistics from the same network and layer"
        )
    return reference
