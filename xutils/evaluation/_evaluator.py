"""Metrics with their state."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from xutils._tree import tree_leaves, tree_map
from xutils.backend import Array, Arrays, arrays_for
from xutils.distributed._sync import merge_each, sync_saved
from xutils.distributed._world import World
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._ledger import Ledger
from xutils.evaluation._report import Report, report_of
from xutils.evaluation._suite import ByMetric, Suite, blamed
from xutils.metrics import Metric
from xutils.metrics._checks import InputError
from xutils.metrics._describe import describe
from xutils.metrics._saved import finish, schema_of, widened
from xutils.metrics._schema import host
from xutils.metrics._sources import Inputs, to_backend

_STATE_VERSION = 1


class Evaluator:
    """Holds the state of named metrics, and updates them all in one step.

    It takes its backend and device from the batches. `jit=None` compiles on JAX and not on torch.

    >>> from xutils import metrics as M
    >>> evaluator = Evaluator({"acc": M.Accuracy(top_k=(1, 2)), "loss": M.Loss()})
    >>> evaluator.update([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2], loss=0.7)
    >>> evaluator.compute()
    {'acc/top1': 0.5, 'acc/top2': 1.0, 'loss': 0.7}
    """

    def __init__(self, metrics: Mapping[str, Metric], *, jit: bool | None = None) -> None:
        self._suite = Suite.of(metrics)
        self._jit = jit
        self.reset()

    def update(
        self,
        pred: Any = None,
        target: Any = None,
        *,
        mask: Any = None,
        weights: Any = None,
        **extras: Any,
    ) -> None:
        """Add a batch. An extra that no metric reads is an error, and an error changes nothing."""
        given = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        given = {name: value for name, value in given.items() if value is not None}
        self._suite.check_all_read(given)
        ops, like = self._ledger.ops, self._ledger.like
        if not ops.are_in_place(given.values(), like):
            ops, like = self._settle(tree_leaves(given))
            given = to_backend(ops, given, like)
        step = None
        if self._compiles(ops):
            may_decline = partial(self._suite.runs_elsewhere, ops, like)
            step = self._compiled.for_batch(ops, given, may_decline)
        if step is None:
            self._update_uncompiled(ops, given, like)
        else:
            with ops.quiet():
                self._ledger.record(step(self._ledger.fixed, given))

    def compute(self, sync: bool = False, *, group: Any = None) -> Report:
        """The results so far, finished in float64. With `sync`, those of all processes together.

        Then every process must call it, or every member of `group`, a torch subgroup.
        """
        if world := world_to_sync(sync, group):
            saved = sync_saved(world, dict(self._suite.metrics), self._ledger.holdings)
        else:
            saved = self._ledger.saved()
        results = {}
        for name, metric in self._suite.metrics:
            try:
                results[name] = finish(metric, saved[name])
            except InputError as error:
                raise blamed(error, name, metric) from None
        return report_of(results)

    def reset(self) -> None:
        """Forget all batches."""
        self._compiled = CompiledSteps(self._suite)
        self._ledger = Ledger(self._suite)

    def merge(self, other: "Evaluator") -> None:
        """Add the batches of an evaluator of the same metrics, on any backend."""
        self._check_same_metrics(other._descriptions())
        shares = zip(self._ledger.shares(), other._ledger.shares(), strict=True)
        self._ledger = Ledger(self._suite, *[self._merged(own + theirs) for own, theirs in shares])

    def state_dict(self) -> dict[str, Any]:
        """The state in strings and NumPy arrays, which an evaluator on any backend can load."""
        state = {"version": _STATE_VERSION, "metrics": self._descriptions()}
        for key, share in zip(("fields", "echo"), self._ledger.shares(), strict=True):
            if merged := self._merged(share):
                state[key] = {name: widened(saved) for name, saved in merged.items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the state. That of other metrics is an error, and changes nothing."""
        if not isinstance(state, Mapping) or not {"version", "metrics", "fields"} <= set(state):
            raise ValueError("this is no Evaluator's state: pass what state_dict() returned")
        if state["version"] > _STATE_VERSION:
            raise ValueError(
                f"the state is of the newer version {state['version']}: upgrade xutils"
            )
        self._check_same_metrics(state["metrics"])
        shares = [self._checked(state[key]) for key in ("fields", "echo") if key in state]
        self._ledger = Ledger(self._suite, *shares)

    def _merged(self, states: list[ByMetric]) -> ByMetric:
        return merge_each(dict(self._suite.metrics), states) if states else {}

    def _checked(self, stored: Any) -> ByMetric:
        saved: ByMetric = tree_map(lambda x: np.asarray(arrays_for(x)[0].to_numpy(x)), stored)
        for name, metric in self._suite.metrics:
            fields = saved[name] = widened(saved.get(name, {}))
            schema = schema_of(metric, fields)
            if set(fields) != set(schema) or not all(
                schema[f].fits(host(), fields[f]) for f in fields
            ):
                raise ValueError(
                    f"the fields of {name!r} in the state are not those of {describe(metric)}"
                )
        return saved

    def __repr__(self) -> str:
        metrics = ", ".join(f"{name!r}: {text}" for name, text in self._descriptions().items())
        return f"Evaluator({{{metrics}}})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (dict(self._suite.metrics), self._jit, self.state_dict())

    def _descriptions(self) -> dict[str, str]:
        return {name: describe(metric) for name, metric in self._suite.metrics}

    def _check_same_metrics(self, theirs: Mapping[str, str]) -> None:
        own = self._descriptions()
        differences = [
            f"{name!r} is {own.get(name, 'absent')} here and {theirs.get(name, 'absent')} there"
            for name in sorted({*own, *theirs})
            if own.get(name) != theirs.get(name)
        ]
        if differences:
            raise ValueError(f"the metrics must be configured alike, but {'; '.join(differences)}")

    def _settle(self, arrays: list[Any]) -> tuple[Arrays, Array]:
        """Bring the state to where `arrays` are, and tell where that is."""
        ops, like = arrays_for(*arrays, self._ledger.like)
        sharded = ops.first_sharded(arrays)
        like = like if sharded is None else sharded
        if ops.is_traced(like) and ops.device(like) is None:
            raise ValueError(
                "an Evaluator cannot be updated inside a compiled function, and compiles its own "
                "step; there, use the pure form: state = metric.update(state, ...)"
            )
        self._ledger.follow(ops, like)
        return ops, like

    def _compiles(self, ops: Arrays) -> bool:
        return ops.compiles_by_default if self._jit is None else self._jit

    def _update_uncompiled(self, ops: Arrays, given: Inputs, like: Array) -> None:
        suite, ledger = self._suite, self._ledger
        with ops.quiet():
            if self._compiles(ops):
                ledger.record(suite.step_elsewhere(ops, ledger.fixed, given, like))
            else:
                ledger.record(suite.step(ops, ledger.fixed, given))


def world_to_sync(sync: bool, group: Any) -> World | None:
    if not sync and group is not None:
        raise ValueError("group chooses the processes to sync with: pass sync=True too")
    return World("compute(sync=True)", group) if sync else None


def _rebuild(metrics: dict[str, Metric], jit: bool | None, state: dict[str, Any]) -> Evaluator:
    evaluator = Evaluator(metrics, jit=jit)
    evaluator.load_state_dict(state)
    return evaluator
