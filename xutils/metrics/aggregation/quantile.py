"""Quantiles: exact, or from a histogram with a bounded relative error."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import (
    Batch,
    Metric,
    SparseCounts,
    UnitWeight,
    as_float,
    built_in,
)
from xutils._util import InputError, number_within
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import MIN_TAIL_SAMPLES

_EXPONENTS, _BIAS, _FRACTION_BITS = 256, 127, 23  # of a float32


@built_in("quantile")
@dataclass(frozen=True)
class Quantile(Metric):
    """A quantile of `values`, interpolated as by NumPy's default. It keeps every value.

    Args:
        q: From 0 to 1. Several give a dict, with keys such as "p50" and "p99.9".
        capacity: The rows of a buffer for the values. By default the state grows.
        relative_error: From 0.001 to 0.5. Keep only a histogram, in which each value is replaced
            by one that differs from it by less than this share.

    >>> metric = Quantile((0.5, 0.9))
    >>> result = metric.compute(metric.update(metric.init(), [10.0, 20.0, 120.0]))
    >>> {key: round(float(value), 2) for key, value in result.items()}
    {'p50': 20.0, 'p90': 100.0}
    """

    q: float | tuple[float, ...]
    _: KW_ONLY
    capacity: int | None = None
    relative_error: float | None = None

    batch_ndim = 1
    result_is_smooth = False
    _is_strict = False

    def check_options(self) -> None:
        for q in self._each:
            number_within("q", q, 0, 1)
        if not self._each or len({_key(q) for q in self._each}) < len(self._each):
            raise InputError(f"q must be a number or distinct numbers, got {self.q!r}")
        if self.relative_error is not None:
            number_within("relative_error", self.relative_error, 0.001, 0.5)
            if self.capacity is not None:
                raise InputError("with relative_error no values are kept: leave out capacity")

    def faults(self) -> Mapping[str, str | None]:
        huge = "values lie beyond the histogram's 3.4e38: scale them, or leave out relative_error"
        return {} if self.relative_error is None else {"bad_values": huge, "nan_values": None}

    def fields(self) -> Mapping[str, kinds.Kind]:
        if self.relative_error is None:
            return {"samples": kinds.Samples(capacity=self.capacity), "unit": UnitWeight()}
        cells = 2 * _EXPONENTS << _bits_for(self.relative_error)
        return {"histogram": SparseCounts((cells,)), "unit": UnitWeight()}

    def measure(self, batch: Batch, values: Array) -> Mapping[str, Any]:
        if self.relative_error is None:
            return {"samples": {"value": values}, "unit": values}
        xp, values = batch.xp, as_float(batch.ops, values)
        narrow = xp.astype(values, xp.float32, copy=False)
        batch.reject("nan_values", xp.isnan(values))
        if values.dtype != narrow.dtype:
            batch.reject("bad_values", xp.isinf(narrow) & xp.isfinite(values))
        cells = _cell_of(batch.ops, narrow, _bits_for(self.relative_error))
        return {"histogram": cells, "unit": values}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp, unit = ops.xp, totals["unit"]
        if self.relative_error is None:
            order = ops.order_by(totals["samples"]["value"])
            ascending, weights = (
                xp.astype(xp.take(totals["samples"][part], order), unit.dtype)
                for part in ("value", "weight")
            )
        else:
            weights = totals["histogram"]
            ascending = _values_of_cells(ops, _bits_for(self.relative_error), weights)
        ascending = xp.where(weights == 0, 0.0, ascending)
        edges = xp.cumulative_sum(weights, include_initial=True) / unit

        def at(q: float) -> Array:
            # The mean of the sorted values over the span of one sample is NumPy's interpolation.
            covered = xp.clip(edges - q * edges[-1] + q, 0.0, 1.0)
            shares = xp.where(weights == 0, 0.0, covered[1:] - covered[:-1])
            total = xp.sum(shares * xp.where(shares == 0, 0.0, ascending))
            has_none = xp.any(xp.isnan(ascending))
            if self._is_strict:
                has_none = has_none | (edges[-1] * min(q, 1 - q) < MIN_TAIL_SAMPLES - 1e-3)
            return xp.where(has_none, xp.nan, total / xp.sum(shares))

        return {_key(q): at(q) for q in self.q} if isinstance(self.q, tuple) else at(self.q)

    @property
    def _each(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else (self.q,)

    @property
    def result_is_extreme(self) -> bool:
        return 0 in self._each or 1 in self._each


def _key(q: float) -> str:
    return f"p{100 * q:.10g}"


# A cell is a float32's sign, its exponent and the first bits of its fraction. That takes no
# logarithm, whose rounding would differ between devices.


def _bits_for(relative_error: float) -> int:
    return math.ceil(-math.log2(relative_error)) - 1


def _cell_of(ops: Kernels, values: Array, bits: int) -> Array:
    """In ascending order of the values."""
    words, zero = ops.xp.astype(ops.bits_of(values), ops.index_dtype(values)), _EXPONENTS << bits
    size = (words & (2**31 - 1)) >> (_FRACTION_BITS - bits)
    return ops.xp.where(words < 0, zero - 1 - size, zero + size)


def _values_of_cells(ops: Kernels, bits: int, like: Array) -> Array:
    """The harmonic mean of each cell's ends, which is off from both by the same share."""
    xp, cells, width = ops.xp, ops.arange(_EXPONENTS << bits, like), 2.0**-bits
    exponent = xp.astype(cells >> bits, like.dtype)
    low = 1 + xp.astype(cells & (2**bits - 1), like.dtype) * width
    sizes = 2.0 ** (exponent - _BIAS) * (low * (low + width) / (low + width / 2))
    sizes = xp.where(exponent == 0, 0.0, xp.where(exponent == _EXPONENTS - 1, xp.inf, sizes))
    return xp.concat([0 - xp.flip(sizes), sizes])
