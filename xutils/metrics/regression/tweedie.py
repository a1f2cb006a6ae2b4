"""The Tweedie deviance, which includes the Poisson and gamma deviances."""

from collections.abc import Mapping
from math import inf

from xutils._engine import Ambiguity, Batch, built_in
from xutils._util import InputError, check_range
from xutils.backend import Array
from xutils.metrics._common.float_range import check_powers, limits_of_powers
from xutils.metrics.regression._residuals import MeanError, error_of, like_error, log_ratio, squared


@built_in("tweedie_deviance")
class TweedieDeviance(MeanError):
    """The mean deviance of a Tweedie distribution whose mean is `pred`.

    With `y = target`, `m = pred` and `p = power`, the deviance of an element is:

        p = 0: (y - m)**2
        p = 1: 2 * (y * log(y / m) - y + m)
        p = 2: 2 * (log(m / y) + y / m - 1)
        other: 2 * (max(y, 0)**(2-p) / ((1-p) * (2-p)) - y * m**(1-p) / (1-p) + m**(2-p) / (2-p))

    Unless `power` is 0, `pred` must be positive. If `power >= 1`, `target` must not be negative,
    and if `power >= 2`, `target` must be positive.

    Reference: scikit-learn's `mean_tweedie_deviance`.

    Args:
        power: 0 for the normal distribution, 1 for Poisson, 2 for gamma, or any other number that
            is not between 0 and 1.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"poisson": M.TweedieDeviance(power=1)})
    >>> evaluator.update([1.0, 1.0], [1.0, 2.0])
    >>> round(evaluator.compute()["poisson"], 4)
    0.3863
    """

    power: float

    def check_options(self) -> None:
        check_range("power", self.power, -inf, inf)
        if 0 < self.power < 1:
            raise InputError(f"no distribution has power={self.power}: use 0, or 1 and above")

    def faults(self) -> Mapping[str, str | None]:
        target = " and target > 0" if self.power >= 2 else " and target >= 0"
        needs = f"power={self.power} needs pred > 0" + (target if self.power >= 1 else "")
        return {"bad_values": f"values are out of range ({needs}): mask them"}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        xp, power, error = batch.xp, self.power, error_of(batch, pred, target)
        if power == 0:
            check_powers(batch, error)
            return squared(batch, error)
        pred, target = like_error(batch, error, pred, target)
        if power < 0:
            check_powers(batch, pred, 2 - power)
        smaller = xp.minimum(pred, target)
        batch.reject("bad_values", (smaller if power >= 2 else pred) <= 0)
        if 1 <= power < 2:
            batch.reject("bad_values", target < 0)
        # Work with log(target / pred): the textbook's terms cancel if pred is close to target.
        log = xp.copysign(log_ratio(xp, xp.abs(error), xp.abs(xp.clip(smaller, min=0.0))), -error)
        if power == 1:
            return 2 * (target * xp.where(target == 0, 0.0, log) + error)
        if power == 2:
            return -2 * (error / pred + log)
        power_term = xp.expm1((2 - power) * log) / (2 - power)
        return 2 / (1 - power) * pred ** (2 - power) * (power_term + error / pred)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        if self.power > 0:
            return {}
        return limits_of_powers("predictions" if self.power else "errors", 2 - self.power)
