"""Quantiles: exact, or from a histogram with a bounded relative error."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

from xutils._engine import Batch, Metric, SparseCounts, UnitWeight, as_float, built_in
from xutils._util import InputError, check_range
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import MIN_TAIL_SAMPLES

_EXPONENTS, _BIAS, _MANTISSA_BITS = 256, 127, 23  # of a float32


@built_in("quantile")
class Quantile(Metric):
    """One or more quantiles of `values`.

    `sorted(values)[q * (n - 1)]`, interpolated linearly between neighboring values. The state keeps
    every value, unless `relative_error` is set.

    With `relative_error`, the result is the exact quantile of the rounded values. It is therefore
    within that fraction of the true quantile, unless it lies between a negative and a positive
    value. A `Bootstrap` interval does not include this rounding error. The histogram has 4,096 bins
    for a `relative_error` of 0.1, 32,768 for 0.01, and 262,144 for 0.001. It counts magnitudes
    below 1.2e-38 as 0, and finite magnitudes above 3.4e38 raise an error. An infinite value, such
    as a timeout, stays infinite.

    Weights of 1 or more count as repeats. Weights up to 1, such as weights that sum to 1, count
    only in proportion to each other. In general, one sample stands for the weighted mean of
    `min(weight, 1)`.

    Reference: NumPy's `quantile`, with its default method.

    Args:
        q: A number from 0 to 1. A tuple gives a dict, with keys such as "p50" and "p99.9".
        capacity: The number of values to preallocate room for. By default the state grows.
        relative_error: From 0.001 to 0.5. If set, the state is a histogram of fixed size, which
            rounds each value by less than this fraction of the value.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ms": M.Quantile((0.5, 0.75))})
    >>> evaluator.update(values=[10.0, 20.0, 120.0])
    >>> evaluator.compute()
    {'ms/p50': 20.0, 'ms/p75': 70.0}
    """

    q: float | tuple[float, ...]
    _: KW_ONLY
    capacity: int | None = None
    relative_error: float | None = None

    result_is_smooth = False
    _is_strict = False
    _gives_range = False
    """If set, each quantile is replaced by `[least value, greatest value, q, samples]`."""

    def check_options(self) -> None:
        for q in self._levels:
            check_range("q", q, 0, 1)
        if not self._levels or len({_key(q) for q in self._levels}) < len(self._levels):
            raise InputError(f"q must be a number or distinct numbers, got {self.q!r}")
        if self.relative_error is not None:
            check_range("relative_error", self.relative_error, 0.001, 0.5)
            if self.capacity is not None:
                raise InputError("relative_error keeps a histogram, not the values: drop capacity")

    def faults(self) -> Mapping[str, str | None]:
        message = "values lie beyond 3.4e38, the histogram's limit: scale them down"
        return {} if self.relative_error is None else {"bad_values": message, "nan_values": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        if self.relative_error is None:
            return {"samples": kinds.Samples(capacity=self.capacity), "unit": UnitWeight()}
        bins = 2 * _EXPONENTS << _mantissa_bits(self.relative_error)
        return {"histogram": SparseCounts((bins,)), "unit": UnitWeight()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Any]:
        if self.relative_error is None:
            return {"samples": {"value": values}, "unit": values}
        xp, values = batch.xp, as_float(batch.ops, values)
        as_float32 = xp.astype(values, xp.float32, copy=False)
        batch.reject("nan_values", xp.isnan(values))
        if values.dtype != as_float32.dtype:
            batch.reject("bad_values", xp.isinf(as_float32) & xp.isfinite(values))
        bins = _bin_index(batch.ops, as_float32, _mantissa_bits(self.relative_error))
        return {"histogram": bins, "unit": values}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, unit = ops.xp, totals["unit"]
        if self.relative_error is None:
            order = ops.order_by(totals["samples"]["value"])
            columns = [xp.take(totals["samples"][name], order) for name in ("value", "weight")]
            ascending, weights = (xp.astype(column, unit.dtype) for column in columns)
        else:
            weights = totals["histogram"]
            ascending = _bin_values(ops, _mantissa_bits(self.relative_error), weights)
        ascending = xp.where(weights == 0, 0.0, ascending)
        edges = xp.cumulative_sum(weights, include_initial=True) / unit

        def at(q: float) -> Array:
            if self._gives_range:
                least, most = [_greatest(ops, sign * ascending, weights) for sign in (-1, 1)]
                return xp.stack([-least, most, xp.full_like(most, q), edges[-1]])
            # Averaging the sorted values over a window one sample wide interpolates as NumPy does.
            covered = xp.clip(edges - q * edges[-1] + q, 0.0, 1.0)
            shares = xp.where(weights == 0, 0.0, covered[1:] - covered[:-1])
            total = xp.sum(shares * xp.where(shares == 0, 0.0, ascending))
            is_undefined = xp.any(xp.isnan(ascending))
            if self._is_strict:
                is_undefined = is_undefined | (edges[-1] * min(q, 1 - q) < MIN_TAIL_SAMPLES - 1e-3)
            return xp.where(is_undefined, xp.nan, total / xp.sum(shares))

        return {_key(q): at(q) for q in self.q} if isinstance(self.q, tuple) else at(self.q)

    @property
    def _levels(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else (self.q,)

    @property
    def result_is_extreme(self) -> bool:
        return 0 in self._levels or 1 in self._levels


def _greatest(ops: Kernels, values: Array, weights: Array) -> Array:
    """Return the greatest value that has weight, or minus infinity if there is none."""
    xp = ops.xp
    floor = xp.full((1,), -xp.inf, dtype=values.dtype, device=ops.device(values))
    return xp.max(xp.concat([floor, xp.where(weights == 0, -xp.inf, values)]))


def _key(q: float) -> str:
    return f"p{100 * q:.10g}"


# A value's bin is given by the sign, the exponent and the leading mantissa bits of its float32.
# A logarithm would be simpler, but its rounding differs between devices.


def _mantissa_bits(relative_error: float) -> int:
    return math.ceil(-math.log2(relative_error)) - 1


def _bin_index(ops: Kernels, values: Array, bits: int) -> Array:
    """Return the bin of each float32 value. Larger values have larger bin indices."""
    words, zero = (
        ops.xp.astype(ops.bitcast_to_int32(values), ops.index_dtype(values)),
        _EXPONENTS << bits,
    )
    magnitude = (words & (2**31 - 1)) >> (_MANTISSA_BITS - bits)
    return ops.xp.where(words < 0, zero - 1 - magnitude, zero + magnitude)


def _bin_values(ops: Kernels, bits: int, like: Array) -> Array:
    """Return each bin's value: the harmonic mean of its edges, which minimizes relative error."""
    xp, bins, width = ops.xp, ops.arange(_EXPONENTS << bits, like), 2.0**-bits
    exponent = xp.astype(bins >> bits, like.dtype)
    low = 1 + xp.astype(bins & (2**bits - 1), like.dtype) * width
    centers = 2.0 ** (exponent - _BIAS) * (low * (low + width) / (low + width / 2))
    centers = xp.where(exponent == 0, 0.0, xp.where(exponent == _EXPONENTS - 1, xp.inf, centers))
    return xp.concat([0 - xp.flip(centers), centers])
