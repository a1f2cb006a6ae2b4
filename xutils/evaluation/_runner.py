"""Feeds batches through a model to the metrics."""

import dataclasses
import logging
from collections import Counter
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import numpy as np

from xutils._engine import Inputs, is_list_of_values, is_numeric, row_counts, to_backend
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
from xutils.evaluation._executors import MAX_SHAPES, Source
from xutils.evaluation._forward import Forward, Step, labels_of
from xutils.evaluation._layout import signature_of
from xutils.evaluation._precision import is_numpy_float64, needs_64_bits
from xutils.evaluation._short_batches import onto_mesh_of, outputs_with_padding, retry_with_padding
from xutils.evaluation._updater import Updater


class Runner:
    """Runs a model on batches, compiled with the metrics, or alone if a batch has non-arrays."""

    def __init__(self, model: Any, variables: Any, step: Step | None, updater: Updater) -> None:
        owner = getattr(model, "__self__", model)  # model may be a method, such as model.encode
        owner = variables if backend_for(owner).name == "numpy" else owner
        self._adapter, backend = adapter_for(owner), backend_for(owner)
        split = self._adapter.split(model, variables)
        self._model = parts = split or SplitModel.whole(model)
        self._ops = None if backend.name == "numpy" else backend.ops  # None: the outputs decide
        self._on_device = self._ops and self._ops.asarray(np.zeros(()), parts.like)
        self._compiles = bool(split and self._ops and updater.compiles(self._ops))
        specs = [plan.inputs for plan in updater.collection.plans.values()]
        completions = tuple([(spec.complete, spec.sources) for spec in specs if spec.complete])
        self._code = [getattr(f, "__code__", (type(f), id(f))) for f in (model, step)]
        padding = updater.collection.pipeline.padding_extras
        self._use(Forward(parts.build, parts.next_carried, step, completions, padding))
        self._updater = updater
        self._has_host_metrics = bool(updater.collection.pipeline.host_stage.plans)
        self._untraceable: dict[int, str] = {}
        """The batch lengths at which the step failed to compile, each with the error's text."""
        self._longest: tuple[Any, int] = (None, -1)
        self._paths_64: set[KeyPath] = set()
        """The paths of the batch's arrays that stay in 64 bits, since 32 bits are too coarse."""
        self._usual: tuple[Any, int] = None, 0
        """The signature and the length of the last batch, if it needed no moving."""
        self.has_run = False

    def feed(self, batch: Any) -> None:
        labels: Inputs = {}
        batch, (usual, rows) = list(batch) if self._forward.step is None else batch, self._usual
        signature = self._signature(batch)
        if is_new := signature is None or signature != usual:
            if self._forward.step is None and not self._can_move_labels(batch[1:]):
                batch, labels = batch[:1], labels_of(batch)
            batch, rows = self._move(batch), _rows_in(batch)
            # An array that is moved changes its layout, so the signature shows whether any was.
            self._usual = signature if self._signature(batch) == signature else None, rows
        if self._compiles and rows >= self._longest[1]:
            self._longest = batch, rows
        full, full_rows = self._longest
        try:
            self._run(
                onto_mesh_of(batch, full) if rows < full_rows else batch, rows, labels, is_new
            )
        except Exception as error:
            # Padding cannot fix an InputError, unless squeeze() dropped a one-row batch's axis.
            if rows >= full_rows or (isinstance(error, InputError) and rows > 1):
                raise
            with retry_with_padding(error, rows, full_rows):
                carried = self._model.carried

                def outputs_of(padded: Any) -> Inputs:
                    self._model.carried = carried  # each padding starts from the same state
                    return self._outputs(padded, full_rows)

                given = outputs_with_padding(outputs_of, batch, rows, full, full_rows)
                self._update(given, labels, batch, rows, True)
        self.has_run = True

    def finish(self) -> None:
        """Write the model's mutable state back to the user's model."""
        if self._model.keep is not None:
            self._model.keep(self._model.carried)

    def _signature(self, tree: Any) -> Any:
        return signature_of(self._ops, tree, []) if self._ops and children(tree) else None

    def _use(self, forward: Forward) -> None:
        key: Any = (*self._code, forward.by_name, forward.narrowed)
        self._forward, self._source = forward, Source(forward.outputs, key, self._model.weights)
        self._steps: dict[Any, Any] = {}

    def _run(self, batch: Any, rows: int, labels: Inputs, is_new: bool) -> None:
        """Run one batch. `labels` skip the step and go straight to the metrics."""
        was_traceable = rows not in self._untraceable
        if (
            self._compiles
            and not (labels or self._has_host_metrics)
            and (not is_new or is_numeric(batch))
        ):
            if is_new:
                self._updater.move_to([batch, self._on_device])
            if result := self._try_compiled(self._updater.update_from, batch, rows):
                (self._model.carried,) = result
                return
        self._update(self._outputs(batch, rows), labels, batch, rows, is_new)
        if was_traceable and rows in self._untraceable:
            logging.getLogger("xutils").warning(
                "evaluate runs the model uncompiled on batches of %d, as tracing it failed with %s",
                rows,
                self._untraceable[rows],
            )

    def _outputs(self, batch: Any, rows: int) -> Inputs:
        def run(by_name: bool) -> Inputs:
            if by_name:
                self._use(dataclasses.replace(self._forward, by_name=True))
                self._untraceable.clear()
            result = self._try_compiled(self._alone, batch, rows) if self._compiles else None
            given, self._model.carried = result or self._uncompiled(batch)
            return given

        is_first = self._forward.step is None and not self.has_run
        return with_keyword_fallback(run, batch[0]) if is_first else run(False)

    def _uncompiled(self, batch: Any) -> tuple[Inputs, Any]:
        model = self._model
        try:
            with self._adapter.narrowing_inputs(model.weights) if self._paths_64 else nullcontext():
                return self._forward.outputs(model.weights, (model.carried, batch))
        except Exception as error:
            if self._paths_64:
                error.add_note(
                    f"The step got {_format_paths(self._paths_64)} in 64 bits, as 32 are too "
                    "coarse. Subtract the values' offset, or cast them to float32 in the batch"
                )
            raise

    def _try_compiled(self, run: Any, batch: Any, rows: int) -> Any:
        """Return what `run` gives, or None if the batch must run uncompiled.

        Errors are not raised here: an error in the step itself recurs in the uncompiled run.
        """
        if rows in self._untraceable:
            return None
        try:
            return run(self._source, (self._model.carried, batch), rows)
        except Exception as error:
            self._untraceable[rows] = f"{type(error).__name__}: {error}".splitlines()[0]
            return None

    def _alone(self, source: Source, tree: Any, rows: int) -> Any:
        """Run the model compiled, without the metrics."""
        compiler = cast(Kernels, self._ops).compiler
        key = (rows, *[leaf.shape for leaf in tree_leaves(tree[1]) if is_array(leaf)])
        if key not in self._steps:
            if len(self._steps) >= MAX_SHAPES and not compiler.compiles_each_operation:
                return None
            self._steps[key] = compiler.compile_step(source.function, (source.key, key), True)
        return self._steps[key](source.weights, tree)

    def _update(self, given: Inputs, labels: Inputs, batch: Any, rows: int, is_new: bool) -> None:
        if not (is_new or self._has_host_metrics) and self._signature(given):
            self._updater.update(given, rows)
            return
        # The outputs decide the backend, since a batch may come from another framework's loader.
        inputs = {id(leaf) for leaf in tree_leaves(batch)}
        ops, _ = arrays_for(*[leaf for leaf in tree_leaves(given) if id(leaf) not in inputs])
        given = {**given, **labels}
        if ops is not host():
            given = tree_map(partial(_from_foreign, ops), given, is_leaf=is_list_of_values)
        self._updater.update(given, rows)

    def _can_move_labels(self, labels: Any) -> bool:
        """Whether a batch's labels can move to the device. If not, the metrics convert them."""
        if self._has_host_metrics or not is_numeric(labels) or any(map(is_list_of_values, labels)):
            return False
        ops, like = self._ops, self._model.like
        if ops is None or ops.widest_float(like) == ops.xp.float64:
            return True
        return not any(needs_64_bits(ops, like, _from_foreign(ops, x)) for x in tree_leaves(labels))

    def _move(self, batch: Any) -> Any:
        """Move a batch to the model's backend and device."""
        ops, like = self._ops, self._model.like
        if ops is None:
            return batch
        batch = tree_map(partial(_from_foreign, ops), batch)
        narrows = like is None or like.dtype != ops.xp.float64
        if self._forward.step is not None:
            return self._move_for_step(ops, batch, narrows)

        def move_input(leaf: Any) -> Any:
            if narrows and is_numpy_float64(leaf):
                leaf = leaf.astype(np.float32)  # a float32 model rejects NumPy's default float64
            return ops.asarray(leaf, like) if _is_real(leaf) else leaf

        def move_label(name: str, leaf: Any) -> Any:
            return to_backend(ops, leaf, like, name) if _is_real(leaf) else leaf

        moved = [tree_map(partial(move_label, name), x) for name, x in labels_of(batch).items()]
        return [tree_map(move_input, batch[0]), *moved]

    def _move_for_step(self, ops: Kernels, batch: Any, narrows: bool) -> Any:
        """Move a batch at full precision, since only `step` knows which arrays are targets."""
        like, items = self._model.like, tree_items(batch)
        has_float64 = ops.widest_float(like) == ops.xp.float64
        moved = {}
        for path, leaf in items:
            if narrows and needs_64_bits(ops, like, leaf):
                self._paths_64.add(path)
            if not _is_real(leaf) or (path in self._paths_64 and not has_float64):
                continue
            if has_float64 or type(leaf) is not np.ndarray:
                moved[id(leaf)] = ops.asarray(leaf, like)
                continue
            try:
                moved[id(leaf)] = to_backend(ops, leaf, like)
            except InputError:  # 32 bits would lose precision that a metric may need
                self._paths_64.add(path)
        if self._paths_64 and self._compiles:
            self._compiles = False
            logging.getLogger("xutils").warning(
                "evaluate runs the step uncompiled, as %s needs 64 bits",
                _format_paths(self._paths_64),
            )
        if narrows and has_float64:
            self._narrow_at({path for path, leaf in items if is_numpy_float64(leaf)})
        return tree_map(lambda leaf: moved.get(id(leaf), leaf), batch)

    def _narrow_at(self, paths: set[KeyPath]) -> None:
        paths = (paths | set(self._forward.narrowed)) - self._paths_64
        if paths != set(self._forward.narrowed):
            narrowed = tuple(sorted(paths, key=repr))
            self._use(dataclasses.replace(self._forward, narrowed=narrowed))


def _format_paths(paths: set[KeyPath]) -> str:
    return ", ".join(sorted("batch" + "".join(f"[{key!r}]" for key in path) for path in paths))


def _is_real(leaf: Any) -> bool:
    return is_array(leaf) and arrays_for(leaf)[0].kind(leaf) != "other"


def _rows_in(batch: Any) -> int:
    """Find the most common length of the first axes. Lists count only if there is no array."""
    sizes = [leaf.shape[0] for leaf in tree_leaves(batch) if is_array(leaf) and leaf.ndim]
    sizes = sizes or row_counts(dict(children(batch) or ()))
    return int(Counter(sizes).most_common(1)[0][0]) if sizes else 1


def _from_foreign(ops: Kernels, leaf: Any) -> Any:
    """Convert another framework's array to NumPy, which `ops` accepts."""
    source, _ = arrays_for(leaf)
    return leaf if source.xp is ops.xp or source is host() else source.to_numpy(leaf)
