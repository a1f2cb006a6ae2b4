"""Feeding one batch after another through a model to the metrics."""

import dataclasses
import logging
from collections import Counter
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from xutils._engine import (
    ByMetric,
    Inputs,
    is_list_of_values,
    is_numeric,
    listed_rows,
    row_counts,
    to_backend,
)
from xutils._util import InputError, KeyPath, children, is_array, tree_items, tree_leaves, tree_map
from xutils.backend import (
    Kernels,
    SplitModel,
    adapter_for,
    arrays_for,
    backend_for,
    host,
    with_keyword_fallback,
)
from xutils.evaluation._compiling import CompiledSteps
from xutils.evaluation._forward import Forward, Step, labels_of
from xutils.evaluation._precision import is_numpy_float64, needs_64_bits
from xutils.evaluation._short_batches import onto_mesh_of, outputs_with_padding, padding_after
from xutils.evaluation._updater import Updater


class Runner:
    """Compiles the model with the metrics, or by itself where a batch holds more than arrays."""

    def __init__(self, model: Any, variables: Any, step: Step | None, updater: Updater) -> None:
        owner = getattr(model, "__self__", model)  # of a method, such as model.encode
        owner = variables if backend_for(owner).name == "numpy" else owner
        self._adapter, backend = adapter_for(owner), backend_for(owner)
        split = self._adapter.split(model, variables)
        self._model = parts = split or SplitModel.whole(model)
        self._ops = None if backend.name == "numpy" else backend.ops  # or the outputs will tell
        self._beside_weights = self._ops and self._ops.asarray(np.zeros(()), parts.like)
        self._compiles = bool(split and self._ops and updater.compiles(self._ops))
        self._forward = Forward(parts.build, parts.next_carried, step, updater.collection)
        identity: list[Any] = [
            getattr(code, "__code__", (type(code), id(code))) for code in (model, step)
        ]
        self._steps = CompiledSteps((updater.collection, *identity), runs_user_code=True)
        self._updater, self._has_host_metrics = updater, bool(updater.collection.host_stage.plans)
        self._untraceable: dict[int, str] = {}
        """The lengths at which the step failed to compile, each with the reason."""
        self._longest: tuple[Any, int] = (None, -1)
        self._wide: set[KeyPath] = set()
        """The places in a batch that the step gets in 64 bits, as 32 would blur their values."""
        self.has_run = False

    def feed(self, batch: Any) -> None:
        past_model: Inputs = {}
        if self._forward.step is None and not self._takes_into_step(batch[1:]):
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
                carried = self._model.carried

                def outputs_of(padded: Any) -> Inputs:
                    self._model.carried = carried  # each padding starts from the same state
                    return self._outputs(padded, full_rows)

                given = outputs_with_padding(outputs_of, batch, rows, full, full_rows)
                self._update(given, past_model, batch, rows)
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
                store.rows.add(*next(iter(hiders.items())))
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
            given, model.carried = outcome or self._uncompiled(batch, rows)
            return given

        may_choose = self._forward.step is None and not self.has_run
        return with_keyword_fallback(run, batch[0]) if may_choose else run(False)

    def _uncompiled(self, batch: Any, rows: int) -> tuple[Inputs, Any]:
        model = self._model
        try:
            with self._adapter.narrowing_inputs(model.weights) if self._wide else nullcontext():
                return self._forward.outputs(None, rows, model.weights, model.carried, batch)
        except Exception as error:
            if self._wide:
                error.add_note(
                    f"The step got {_places(self._wide)} in 64 bits, since 32 would blur the "
                    "values. Subtract their offset, or cast them to float32 in the batch"
                )
            raise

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

    def _takes_into_step(self, labels: Any) -> bool:
        """Whether a batch's labels can go to the device. If not, the metrics convert them."""
        if self._has_host_metrics or not _are_arrays(labels):
            return False
        ops, like = self._ops, self._model.like
        if ops is None or ops.widest_float(like) == ops.xp.float64:
            return True
        return not any(needs_64_bits(ops, like, _across(ops, x)) for x in tree_leaves(labels))

    def _moved(self, batch: Any) -> Any:
        """On the model's backend and device."""
        ops, like = self._ops, self._model.like
        if ops is None:
            return batch
        batch = tree_map(lambda leaf: _across(ops, leaf), batch)
        narrows = like is None or like.dtype != ops.xp.float64
        if self._forward.step is not None:
            return self._moved_for_step(ops, batch, narrows)

        def move_input(leaf: Any) -> Any:
            if narrows and is_numpy_float64(leaf):
                leaf = leaf.astype(np.float32)  # NumPy's default, which a float32 model refuses
            return ops.asarray(leaf, like) if _is_real(leaf) else leaf

        def move_label(name: str, leaf: Any) -> Any:
            return to_backend(ops, leaf, like, name) if _is_real(leaf) else leaf

        labels = [tree_map(partial(move_label, name), x) for name, x in labels_of(batch).items()]
        return [tree_map(move_input, batch[0]), *labels]

    def _moved_for_step(self, ops: Kernels, batch: Any, narrows: bool) -> Any:
        """Only the step knows which arrays are targets, so none loses digits before it runs."""
        like, items = self._model.like, tree_items(batch)
        has_float64 = ops.widest_float(like) == ops.xp.float64
        moved = {}
        for path, leaf in items:
            if narrows and needs_64_bits(ops, like, leaf):
                self._wide.add(path)
            if not _is_real(leaf) or (path in self._wide and not has_float64):
                continue
            if has_float64 or type(leaf) is not np.ndarray:
                moved[id(leaf)] = ops.asarray(leaf, like)
                continue
            try:
                moved[id(leaf)] = to_backend(ops, leaf, like)
            except InputError:  # a metric would refuse to narrow it, if one reads it
                self._wide.add(path)
        if self._wide and self._compiles:
            self._compiles = False
            logging.getLogger("xutils").warning(
                "evaluate runs the step uncompiled, as %s needs 64 bits", _places(self._wide)
            )
        if narrows and has_float64:
            self._narrow_at({path for path, leaf in items if is_numpy_float64(leaf)})
        return tree_map(lambda leaf: moved.get(id(leaf), leaf), batch)

    def _narrow_at(self, paths: set[KeyPath]) -> None:
        paths = (paths | set(self._forward.narrowed)) - self._wide
        if paths != set(self._forward.narrowed):
            narrowed = tuple(sorted(paths, key=repr))
            self._forward = dataclasses.replace(self._forward, narrowed=narrowed)
            self._steps.clear()


def _places(paths: set[KeyPath]) -> str:
    return ", ".join(sorted("batch" + "".join(f"[{key!r}]" for key in path) for path in paths))


def _is_real(leaf: Any) -> bool:
    return is_array(leaf) and arrays_for(leaf)[0].kind(leaf) != "other"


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
