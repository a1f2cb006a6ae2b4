"""Feeding one batch after another through a model to the metrics."""

import dataclasses
import logging
from collections import Counter
from typing import Any

import numpy as np

from xutils._engine import ByMetric, Inputs, is_list_of_values, is_numeric, listed_rows, row_counts
from xutils._util import InputError, children, is_array, tree_leaves, tree_map
from xutils.backend import (
    Kernels,
    SplitModel,
    adapter_for,
    arrays_for,
    backend_for,
    host,
    whole_or_by_name,
)
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._forward import Forward, Step, labels_of
from xutils.evaluation._short_batches import onto_mesh_of, padded, padding_after, unpadded
from xutils.evaluation._updater import Updater


class Runner:
    """Compiles the model with the metrics, or by itself where a batch holds more than arrays."""

    def __init__(self, model: Any, variables: Any, step: Step | None, updater: Updater) -> None:
        owner = getattr(model, "__self__", model)  # of a method, such as model.encode
        owner = variables if backend_for(owner).name == "numpy" else owner
        split, backend = adapter_for(owner).split(model, variables), backend_for(owner)
        self._model = parts = split or SplitModel.whole(model)
        self._ops = None if backend.name == "numpy" else backend.ops  # or the outputs will tell
        self._beside_weights = self._ops and self._ops.asarray(np.zeros(()), parts.like)
        self._compiles = bool(split and self._ops and updater.compiles(self._ops))
        self._forward = Forward(parts.build, parts.carried_by, step, updater.collection)
        identity: list[Any] = [
            getattr(code, "__code__", (type(code), id(code))) for code in (model, step)
        ]
        self._steps = CompiledSteps((updater.collection, *identity), runs_user_code=True)
        self._updater, self._has_host_metrics = updater, bool(updater.collection.host_stage.plans)
        self._untraceable: dict[int, str] = {}
        """The lengths at which the step failed to compile, each with the reason."""
        self._longest: tuple[Any, int] = (None, -1)
        self.has_run = False

    def feed(self, batch: Any) -> None:
        past_model: Inputs = {}
        if self._forward.step is None and (self._has_host_metrics or not _are_arrays(batch[1:])):
            batch, past_model = batch[:1], labels_of(batch)
        batch, rows = self._moved(batch), _rows_in(batch)
        if self._compiles and rows >= self._longest[1]:
            self._longest = batch, rows
        full, full_rows = self._longest
        try:
            self._run(onto_mesh_of(batch, full) if rows < full_rows else batch, rows, past_model)
        except Exception as error:
            # A metric's complaint stands, unless a squeeze() may have taken the only row's axis.
            if rows >= full_rows or (isinstance(error, InputError) and rows > 1):
                raise
            with padding_after(error, rows, full_rows):
                given = self._outputs(padded(batch, full), full_rows)
                self._update(unpadded(given, rows, full_rows), past_model, batch, rows)
        self.has_run = True

    def finish(self) -> None:
        if self._model.keep is not None:
            self._model.keep(self._model.carried)

    def _run(self, batch: Any, rows: int, past_model: Inputs) -> None:
        was_traceable = rows not in self._untraceable
        if self._compiles and not (past_model or self._has_host_metrics) and is_numeric(batch):
            store = self._updater.store
            store.follow(tree_leaves([batch, self._beside_weights]))
            if outcome := self._compiled(self._forward.with_metrics, batch, rows, store.fixed):
                advance, hiders, self._model.carried = outcome
                store.record(advance)
                store.rows.add(rows, hiders)
                return
        self._update(self._outputs(batch, rows), past_model, batch, rows)
        if was_traceable and rows in self._untraceable:
            logging.getLogger("xutils").warning(
                "evaluate runs the model uncompiled on batches of %d, as tracing it failed with %s",
                rows,
                self._untraceable[rows],
            )

    def _outputs(self, batch: Any, rows: int) -> Inputs:
        def run(by_name: bool) -> Inputs:
            if by_name:
                self._forward = dataclasses.replace(self._forward, by_name=True)
                self._steps.clear()
                self._untraceable.clear()
            model, outputs = self._model, self._forward.outputs
            outcome = self._compiled(outputs, batch, rows) if self._compiles else None
            given, model.carried = outcome or outputs(
                None, rows, model.weights, model.carried, batch
            )
            return given

        may_choose = self._forward.step is None and not self.has_run
        return whole_or_by_name(run, batch[0]) if may_choose else run(False)

    def _compiled(self, step: Any, batch: Any, rows: int, *state: ByMetric) -> Any:
        """What `step` gives, or None if it must run uncompiled, where its own errors recur."""
        ops, model = self._ops, self._model
        if ops is None or rows in self._untraceable:
            return None
        run = self._steps.get(
            step, ops, rows, tree_leaves(batch), lambda: not ops.compiler.compiles_each_operation
        )
        try:
            return run and run(model.weights, model.carried, batch, *state)
        except Exception as error:
            self._untraceable[rows] = f"{type(error).__name__}: {error}".splitlines()[0]
            return None

    def _update(self, given: Inputs, past_model: Inputs, batch: Any, rows: int) -> None:
        # The outputs decide the backend, since a batch may come from another framework's loader.
        inputs = {id(leaf) for leaf in tree_leaves(batch)}
        ops, _ = arrays_for(*[leaf for leaf in tree_leaves(given) if id(leaf) not in inputs])
        given = {**given, **past_model}
        if ops is not host():
            given = tree_map(lambda leaf: _across(ops, leaf), given, is_leaf=is_list_of_values)
        # A batch of listed images has no array whose first axis is the batch's.
        listed = listed_rows(self._updater.collection, given, "target", "pred")
        self._updater.update(given, listed[0] if listed else rows)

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
            is_real = is_array(leaf) and arrays_for(leaf)[0].kind(leaf) != "other"
            return ops.asarray(leaf, like) if is_real else leaf

        return tree_map(move, batch)


def _are_arrays(labels: Any) -> bool:
    return is_numeric(labels) and not any(map(is_list_of_values, labels))


def _rows_in(batch: Any) -> int:
    """The size that most first axes have. Lists count only where there is no array."""
    sizes = [leaf.shape[0] for leaf in tree_leaves(batch) if is_array(leaf) and leaf.ndim]
    sizes = sizes or row_counts(dict(children(batch) or ()))
    return int(Counter(sizes).most_common(1)[0][0]) if sizes else 1


def _across(ops: Kernels, leaf: Any) -> Any:
    """Another framework's array as NumPy's, which `ops` can take."""
    own, _ = arrays_for(leaf)
    return leaf if own.xp is ops.xp or own is host() else own.to_numpy(leaf)
