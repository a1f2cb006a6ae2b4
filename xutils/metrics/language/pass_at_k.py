"""The chance that one, or all, of k sampled solutions are right."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xutils._engine import Batch, InputSpec, SampleMean, Table, built_in
from xutils.backend import Array
from xutils.metrics._common.cutoffs import cutoffs
from xutils.metrics.language._inputs import table_and_mask


@built_in("pass_at_k")
class PassAtK(SampleMean):
    """The unbiased estimate of the chance that any of `k` samples solves a problem, from 0 to 1.

    `pass@k = mean(1 - C(n - c, k) / C(n, k))` over problems with `n` samples, of which `c` pass.

    `values` is bools `(problems, samples)`, which are true where a sample passed. If the numbers of
    samples differ, pass a list for each problem, or a `mask` of that shape. A problem with fewer
    than `k` samples is an error.

    Reference: Chen et al., "Evaluating Large Language Models Trained on Code", 2021.

    Args:
        k: How many samples are drawn. Several numbers give a dict, with keys such as `pass@5`.
        all_pass: Whether all `k` samples must pass: `pass^k = mean(C(c, k) / C(n, k))`. The keys
            are then such as `pass^5`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"code": M.PassAtK(k=(1, 2))})
    >>> evaluator.update([[True, False, False, False], [False, False, False]])
    >>> {key: round(value, 4) for key, value in evaluator.compute().items()}
    {'code/pass@1': 0.125, 'code/pass@2': 0.25}
    """

    k: int | tuple[int, ...] = 1
    all_pass: bool = False

    higher_is_better = True
    is_fraction = True

    def check_options(self) -> None:
        cutoffs(self.k, "k")

    def result_keys(self) -> tuple[str, ...] | None:
        if not isinstance(self.k, tuple):
            return None
        return tuple([f"pass{'^' if self.all_pass else '@'}{k}" for k in self.k])

    def faults(self) -> Mapping[str, str | None]:
        return {
            "bad_values": "problems have values other than True and False: pass whether each "
            "sample passed, with False for one that crashed or timed out",
            "few_samples": f"problems have fewer samples than k={max(cutoffs(self.k))}: draw more "
            "samples, or lower k. To leave a problem out, give it a weight of 0",
        }

    def _input_spec(self) -> InputSpec:
        return replace(super()._input_spec(), forms={"values": "array or rows"})

    def per_sample(self, batch: Batch, values: Table) -> Any:
        ops, xp, each_k = batch.ops, batch.xp, cutoffs(self.k)
        values, kept = table_and_mask(batch, "values", values, "problems, samples")
        values, dtype = ops.floating(values), ops.widest_float(values)
        samples, passed = [
            xp.sum(xp.astype(flags, dtype), axis=-1) for flags in (kept, kept & (values == 1))
        ]
        batch.reject("bad_values", xp.any(kept & (values != 0) & (values != 1), axis=-1))
        batch.reject("few_samples", samples < max(each_k))
        chances = [self._chance(batch, samples[:, None], passed[:, None], k) for k in each_k]
        keys = self.result_keys()
        return chances[0] if keys is None else dict(zip(keys, chances, strict=True))

    def _chance(self, batch: Batch, samples: Array, passed: Array, k: int) -> Array:
        """Multiply the chances of `k` draws without replacement. The binomials would overflow."""
        xp = batch.xp
        drawn = xp.astype(batch.ops.arange(k, samples), samples.dtype)[None, :]
        left = xp.clip(samples - drawn, min=1.0)
        if self.all_pass:
            return xp.prod(xp.clip(passed - drawn, min=0.0) / left, axis=-1)
        # Logarithms keep the digits of a small result, which 1 - product would lose.
        log_misses = xp.log1p(-xp.clip(passed / left, max=1.0))
        return 0 - xp.expm1(xp.sum(log_misses, axis=-1))
