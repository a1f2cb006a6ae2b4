"""`Evaluator`: named metrics together with their state."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from xutils._engine import ByMetric, Collection, Metric, describe, merge_each
from xutils._util import args_from, migrated_description, tree_map, without_dropped_sizes
from xutils.backend import Array, host, to_numpy
from xutils.evaluation._reporting import communicator, outcomes_of, report_of, report_of_batch
from xutils.evaluation._row_count import COUNT, count_state, samples_in
from xutils.evaluation._store import Store
from xutils.evaluation._updater import Updater
from xutils.reports import Outcome, Report, check_same_metrics

_STATE_VERSION = 2
_ADDED_LATER = ("bad_indices_", "votes_shift")  # counters that a state of version 2 may lack
# In a state dict, "fields" is the state that this process counts, and "echo" holds replicas
# that another process counts. Each maps to the key of its number of samples.
_STATE_KEYS = {"fields": "samples", "echo": "echo_samples"}


class Evaluator:
    """Holds the state of named metrics, and updates them all in one step.

    An evaluator takes its backend and device from the batches. NumPy arrays, lists and Python
    numbers go with either framework, but mixing torch and JAX arrays raises an error. Threads may
    share an evaluator. After Ctrl-C, every batch whose `update` returned counts, and the
    interrupted batch counts either for all metrics or for none.

    Compiling. The metrics of arrays run in one compiled step, and host metrics run beside it.
    The first four sets of input shapes are compiled. On torch, further shapes run eagerly. On JAX,
    where even eager operations compile for each shape, built-in metrics run further shapes in NumPy
    if the arrays are on a CPU, and otherwise compiling continues. On JAX your own functions and
    metrics are traced once per shape, and again after `reset()`, so pass a value that changes
    between batches as an extra.

    Buffering. Copies of up to 128 small batches of equal shapes are buffered and measured
    together, or sooner if the state is read or the shapes change. The copies take at most 6.4 MB
    per float32 input. Counts do not depend on buffering, and other sums may differ in their last
    bits, as they do with another batch size. An error in shapes or dtypes is still raised by that
    batch's own `update`. With JAX on a CPU, NumPy measures the buffered batches, so little has to
    be compiled. Buffering is decided for each metric separately:

    - A built-in metric is buffered if each of its inputs has at most 100,000 numbers (8,192 on
      JAX), if it computes at most 32,768 values per field from a batch, and if a trial on zeros
      shows that concatenating batches does not change those values' shapes beyond the first axis.
    - A function in `mean_of` or in `.on(...)` is called on each batch by itself, and only the
      values that it returns are buffered.
    - Your own classes, host metrics such as `mean_of_each`, and metrics that run a network are
      never buffered.
    - Nothing is buffered by `step`, on a JAX mesh, or on JAX with `jit=False`.

    Args:
        metrics: The metrics by name, as a dict or a `Collection`.
        jit: Whether to compile the step. The default is True on JAX and False on torch.

    >>> from xutils import metrics as M
    >>> evaluator = Evaluator({"acc": M.Accuracy(top_k=(1, 2)), "loss": M.Loss()})
    >>> evaluator.update([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2], loss=0.7)
    >>> evaluator.compute()
    {'acc/top1': 0.5, 'acc/top2': 1.0, 'loss': 0.7}
    """

    def __init__(self, metrics: Mapping[str, Metric], *, jit: bool | None = None) -> None:
        self._updater = Updater(metrics, jit)
        self._plans = self._updater.collection.plans
        self._lock = threading.RLock()

    @args_from(Collection.update)
    def update(
        self,
        pred: Any = None,
        target: Any = None,
        *,
        mask: Any = None,
        weights: Any = None,
        **extras: Any,
    ) -> None:
        """Add a batch. If this raises an error, the state is unchanged.

        The evaluator keeps no autograd graph, and only host metrics wait for the device. You may
        overwrite or donate the batch's memory, even pinned memory, as soon as this method returns.
        """
        given = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        with self._lock:
            self._updater.update(given)

    @args_from(Collection.update)
    def step(
        self,
        pred: Any = None,
        target: Any = None,
        *,
        mask: Any = None,
        weights: Any = None,
        **extras: Any,
    ) -> Report:
        """Add a batch as `update` does, and return the results of that batch alone.

        The batch is measured only once. This method waits for the device, but not for other
        processes. If it raises an error, the state is unchanged. A metric that finds bad values
        gives NaN and a warning here, and `compute` raises an error for them later.

        A metric also gives NaN and a warning for as long as every batch so far could be read in two
        ways. A result that one batch does not define, such as the AUROC of a single class, is NaN
        in this report only. Without `unit`, a `Bootstrap` identifies rows by their positions in the
        whole run, so a batch's interval may differ from a new evaluator's, as it would with another
        seed.

        Every metric is finished, including a `Bootstrap`'s resamples. If that costs too much, call
        `step` for the batches that you show and `update` for the others. Each of the two methods
        compiles once per shape, and different processes need not call the same one.

        Returns:
            A `Report` of this batch alone.

        >>> from xutils import metrics as M
        >>> evaluator = Evaluator({"mae": M.MAE()})
        >>> evaluator.step([1.0], [2.0]), evaluator.step([1.0], [4.0]), evaluator.compute()
        ({'mae': 1.0}, {'mae': 3.0}, {'mae': 2.0})
        """
        given = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        with self._lock:
            return self._updater.step(given, partial(report_of_batch, self._plans))

    def compute(self, sync: bool = False, *, group: Any = None) -> Report:
        """Compute the results of all batches so far, without changing the state.

        Args:
            sync: Whether to merge the states of all processes. Every process must then call this.
            group: A torch subgroup to sync with, in place of all processes.

        Returns:
            A `Report`, computed from the state in float64.
        """
        if isinstance(sync, Mapping):
            raise TypeError("an Evaluator holds its own state: write evaluator.compute()")
        with self._lock:
            return report_of(self._updater, communicator(sync, group))

    def reset(self) -> None:
        """Forget all batches."""
        self._replace_state()

    def merge(self, other: Self) -> None:
        """Add another evaluator's batches.

        Args:
            other: An evaluator of the same metrics, on any backend.
        """
        check_same_metrics(self._descriptions(), other._descriptions())
        others = other._states()  # first, so that no thread holds two locks
        with self._lock:
            self._updater.replace(self._updater.flush().merged(*others))

    def state_dict(self) -> dict[str, Any]:
        """Return the state, in a form that an evaluator on any backend can load.

        Returns:
            A tree of strings, and of NumPy arrays in float64 and int64.
        """
        state = {"version": _STATE_VERSION, "metrics": self._descriptions()}
        for key, part in zip(_STATE_KEYS, self._states(), strict=True):
            if part:
                merged = merge_each(self._updater.plans, part)
                if (samples := samples_in(merged)) is not None:
                    state[_STATE_KEYS[key]] = np.asarray(samples, np.int64)
                del merged[COUNT]
                state[key] = tree_map(_to_64_bits, merged)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the state.

        Args:
            state: The result of `state_dict`. A state of different metrics raises an error, and
                leaves this evaluator unchanged. Options that are functions are compared by name.
        """
        self._replace_state(*[[part] for part in self._parse_state(state)])

    def __merged_state__(self, states: list[Any]) -> dict[str, Any]:
        """Merge several processes' `states`, for a process that resumes their checkpoints.

        Replicas are left out, since they repeat state that some process already counts.
        """
        merged = Evaluator(self._updater.collection)
        merged._replace_state([self._parse_state(state)[0] for state in states])
        return merged.state_dict()

    def __compute_outcomes__(
        self, sync: bool, group: Any, resamples: int | None
    ) -> tuple[dict[str, Outcome], int | None]:
        """Give `compare` the outcomes and the sample count that a report from `compute` keeps."""
        with self._lock:
            return outcomes_of(self._updater, communicator(sync, group), resamples)

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "an Evaluator is not called: write evaluator.update(pred, target) for each batch, and "
            "then evaluator.compute(). evaluator.step(pred, target) also gives the batch's results"
        )

    def __repr__(self) -> str:
        return repr(self._updater.collection).replace("Collection", "Evaluator", 1)

    def __reduce__(self) -> tuple[Any, ...]:
        build = partial(Evaluator, jit=self._updater.jit)
        return build, (dict(self._updater.collection),), self.state_dict()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict(state)

    def _replace_state(
        self, counted: Sequence[ByMetric] = (), replicas: Sequence[ByMetric] = ()
    ) -> None:
        store = Store.empty(self._updater.plans)
        with self._lock:
            self._updater.replace(store.merged(counted, replicas) if counted else store)

    def _states(self) -> tuple[list[ByMetric], list[ByMetric]]:
        with self._lock:
            return self._updater.flush().counted_and_replicas()

    def _parse_state(self, state: Mapping[str, Any]) -> list[ByMetric]:
        """Validate a state dict, and return its counted state and, if it has one, its replica."""
        if not isinstance(state, Mapping) or not {"version", "metrics", "fields"} <= set(state):
            raise ValueError("this is not an Evaluator's state: pass what state_dict() returned")
        if (version := state["version"]) > _STATE_VERSION:
            raise ValueError(f"the state is of the newer version {version}: upgrade xutils")
        own, stored = self._descriptions(), dict(state["metrics"])
        if version == 1:
            changed = [name for name in own if stored.get(name, own[name]) != own[name]]
            stored |= {name: migrated_description(stored[name], own[name]) for name in changed}
        stored |= {n: own[n] for n in own if stored.get(n) == without_dropped_sizes(own[n])}
        check_same_metrics(own, stored)
        parts = [
            tree_map(_to_64_bits, state[key]) | count_state(_to_64_bits(state.get(rows, math.nan)))
            for key, rows in _STATE_KEYS.items()
            if key in state
        ]
        for name, plan in self._plans.items():
            for part in parts:
                schema = plan.schema_with(fields := part.get(name, {}))
                added = [key for key in schema if version == 1 or key.startswith(_ADDED_LATER)]
                fields = part[name] = schema.migrate(host(), fields, added)
                fits = (schema[field].fits(host(), fields[field]) for field in fields)
                if set(fields) != set(schema) or not all(fits):
                    raise ValueError(f"the stored fields of {name!r} do not fit {own[name]}")
        return parts

    def _descriptions(self) -> dict[str, str]:
        return {name: describe(plan.metric) for name, plan in self._plans.items()}


def _to_64_bits(array: Array) -> Array:
    array = np.asarray(to_numpy(array))
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _rebuild(metrics: dict[str, Metric], jit: bool | None, state: dict[str, Any]) -> Evaluator:
    """Unpickle an evaluator. Stored pickles name this function."""
    evaluator = Evaluator(metrics, jit=jit)
    evaluator.load_state_dict(state)
    return evaluator
