"""Confidence intervals for any metric."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import (
    Batch,
    Buckets,
    Hashed,
    IfNumbers,
    Resampling,
    Traits,
    built_in,
    plan_of,
)
from xutils._util import InputError, tree_map, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._wrapper import Wrapper, check_level


@built_in("bootstrap")
@dataclass(frozen=True)
class Bootstrap(Wrapper):
    """`value`, with its percentile interval from `low` to `high`, and its `std_error`.

    The samples that share the extra `unit`, an integer or a string such as a speaker, are
    resampled together. Without it each row of the first axis is a unit, known by its position,
    which only an `Evaluator` keeps. A weight stays with its sample. `undefined` counts the
    resamples in which the metric had no result; the interval is of the others.

    Args:
        resamples: How many resamples to draw.
        level: The confidence, between 0 and 1.
        seed: Chooses the resamples.

    >>> import xutils as xu
    >>> evaluator = xu.Evaluator({"acc": Bootstrap(xu.metrics.Accuracy(threshold=0.5))})
    >>> evaluator.update([0.9] * 80 + [0.1] * 20, [1] * 100)
    >>> [round(evaluator.compute()[f"acc/{key}"], 2) for key in ("low", "value", "high")]
    [0.72, 0.8, 0.88]
    """

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0

    def check_options(self) -> None:
        super().check_options()
        whole_number("resamples", self.resamples, least=2)
        whole_number("seed", self.seed, least=0)
        check_level(self.level)
        inner, name = plan_of(self.metric), type(self.metric).__name__
        if inner.traits.resampling is not None:
            raise InputError("the metric is bootstrapped already: wrap it once")
        if "unit" in inner.traits.inputs:
            raise InputError(f"reads the extra unit, and so does {name}: rename that one's input")
        self._refuse_ragged()
        if inner.traits.reads_extremes:
            raise InputError(f"a bootstrap of {name} is invalid: {kinds.Kind.why_not_resampled}")
        for kind in inner.schema.values():
            if not kind.can_be_resampled:
                raise InputError(
                    f"{name} keeps a {type(kind).__name__}, of which a bootstrap is invalid: "
                    f"{kind.why_not_resampled}"
                )

    def fields(self) -> Mapping[str, kinds.Kind]:
        return self._resampling().buckets.fields(self.metric.fields())

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        own = plan_of(self.metric).traits.inputs
        return self.metric.measure(batch, **{n: x for n, x in inputs.items() if n in own})

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        resampling = self._resampling()

        def with_interval(value: Array, each: Array) -> dict[str, Array]:
            return {"value": value, **resampling.interval(ops, each)}

        return tree_map(with_interval, *resampling.results(ops, totals))

    def _resampling(self) -> Resampling:
        inner = plan_of(self.metric)
        count = Buckets.count_for(self.metric.fields())
        buckets = Buckets(count, self.seed, inner.traits.ignored_label)
        return Resampling(inner, buckets, self.resamples, self.level)

    def _traits(self) -> Traits:
        inner, resampling = super()._traits(), self._resampling()
        inputs, encoders = {**inner.inputs, "unit": False}, {**inner.encoders, "unit": Hashed()}
        if "target" not in inputs or isinstance(
            encoders.get("target"), IfNumbers
        ):  # for the checksum
            inputs["target"], encoders["target"] = False, IfNumbers()
        return dataclasses.replace(
            inner, inputs=inputs, encoders=encoders, resampling=resampling, refused={}
        )
