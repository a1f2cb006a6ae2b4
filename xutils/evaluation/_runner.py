"""Feeding one batch after another through a model to an Evaluator."""

from typing import Any

import numpy as np

from xutils._tree import is_array, tree_leaves, tree_map
from xutils.backend import Array, Arrays, arrays_for
from xutils.backend.models import SplitModel
from xutils.evaluation import _padding as padding
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._evaluator import Evaluator
from xutils.evaluation._forward import AsItIs, Forward, Outcome, Pipeline, Step
from xutils.metrics._schema import host
from xutils.metrics._sources import to_backend


class Runner:
    """`ops` is the model's backend, or None if only its outputs will tell."""

    def __init__(
        self, model: SplitModel, ops: Arrays | None, step: Step | None, evaluator: Evaluator
    ) -> None:
        self._model, self._ops, self._evaluator = model, ops, evaluator
        self._forward = Forward(model.blueprint, step)
        is_opaque = isinstance(model.blueprint, AsItIs)
        self._fused = ops is not None and not is_opaque and evaluator._compiles(ops)
        self._pipeline = Pipeline(self._forward if self._fused else None, evaluator._suite)
        self._compiled = CompiledSteps(self._pipeline)
        self._sharded_weight = ops and ops.first_sharded([model.like] if self._fused else [])
        self.has_run = False
        self._full: Any = None
        """The longest batch so far, if a shorter one may be padded to its size."""

    def feed(self, batch: Any) -> None:
        self.has_run = True
        length, model, evaluator = padding.length_of(batch), self._model, self._evaluator
        if self._fused:
            _check_compilable(batch)
            if self._ops and self._ops.first_sharded(tree_leaves(self._full)) is not None:
                batch = self._moved(batch)  # a last batch that the devices do not divide
            if self._try_compiled(batch, length):
                return
        given, model.counters = self._forward.run(model.weights, model.counters, self._moved(batch))
        # The outputs decide the backend, since a batch may come from another framework's loader.
        ops, like = evaluator._settle(_outputs_among(given, batch))
        given = to_backend(ops, tree_map(lambda leaf: _across(ops, leaf), given), like)
        if self._fused or not evaluator._compiles(ops) or not self._try_compiled(given, length):
            evaluator._suite.check_all_read(given)
            evaluator._update_uncompiled(ops, {**given, "_rows": np.ones(length, bool)}, like)

    def _try_compiled(self, batch: Any, length: int) -> bool:
        """False, with nothing recorded, once too many shapes have been compiled."""
        outcome = None
        if self._full is not None and padding.is_short_of(batch, length, self._full):
            outcome = self._run_padded(batch, length)
        if outcome is None:
            outcome = self._run(batch, np.ones(length, bool))
            if outcome is None:
                return False
            is_longest = self._full is None or length >= padding.length_of(self._full)
            if outcome.fingerprints is not None and is_longest:
                self._full = batch
        self._evaluator._ledger.record(outcome.advance)
        if self._fused:
            self._model.counters = outcome.counters
        return True

    def _run_padded(self, batch: Any, length: int) -> Outcome | None:
        """None if the padding reaches the real rows, as with in-batch negatives.

        That shows when two different paddings give them different outputs.
        """
        rows = np.arange(padding.length_of(self._full)) < length
        first = self._run(padding.filled_with_its_own_rows(batch, self._full), rows)
        second = self._run(padding.filled_with_other_rows(batch, self._full), rows)
        if not (first and second and first.fingerprints and second.fingerprints):
            return None
        ops = self._evaluator._ledger.ops
        pairs = zip(*[padding.evidence(ops, run, length) for run in (first, second)], strict=True)
        return first if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs) else None

    def _run(self, batch: Any, rows: Array) -> Outcome | None:
        model, evaluator = self._model, self._evaluator
        weights = counters = None
        if self._fused:
            weights, counters, batch = model.weights, model.counters, self._moved(batch)
        ops, like = evaluator._settle(tree_leaves([batch, self._sharded_weight]))

        def may_decline() -> bool:
            if self._fused:
                return ops.instead_of_compiling(like) is ops
            return evaluator._suite.runs_elsewhere(ops, like)

        step = self._compiled.for_batch(ops, batch, may_decline)
        if step is None:
            return None
        with ops.quiet():
            return Outcome(
                *step(evaluator._ledger.fixed, weights, counters, batch, ops.asarray(rows, like))
            )

    def _moved(self, batch: Any) -> Any:
        """On the model's backend and device."""
        ops, like = self._ops, self._model.like
        if ops is None:
            return batch
        has_float64 = like is not None and like.dtype == ops.xp.float64

        def move(leaf: Any) -> Any:
            leaf = _across(ops, leaf)
            if isinstance(leaf, np.ndarray) and leaf.dtype == np.float64 and not has_float64:
                leaf = leaf.astype(np.float32)  # NumPy's default, which a float32 model refuses
            is_numeric = is_array(leaf) and arrays_for(leaf)[0].kind(leaf) != "other"
            return ops.asarray(leaf, like) if is_numeric else leaf

        return tree_map(move, batch)


def _across(ops: Arrays, leaf: Any) -> Any:
    """Another framework's array as NumPy's, which `ops` can take."""
    own, _ = arrays_for(leaf)
    return leaf if own.xp is ops.xp or own is host() else own.to_numpy(leaf)


def _outputs_among(given: Any, batch: Any) -> list[Any]:
    inputs = {id(leaf) for leaf in tree_leaves(batch)}
    outputs = [leaf for leaf in tree_leaves(given) if id(leaf) not in inputs]
    return outputs if arrays_for(*outputs)[0] is not host() else tree_leaves(given)


def _check_compilable(batch: Any) -> None:
    for leaf in tree_leaves(batch):
        if not (is_array(leaf) or isinstance(leaf, (int, float))):
            raise ValueError(
                f"a compiled step takes arrays and numbers, but the batch holds a "
                f"{type(leaf).__name__} ({leaf!r:.40}): leave that out, or pass jit=False"
            )
