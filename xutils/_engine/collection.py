"""Named metrics that are updated together."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from xutils._engine.description import describe
from xutils._engine.inputs import Inputs
from xutils._engine.plan import Plan, arrays_of, for_each, plan_of
from xutils._engine.schema import Fields, State, pack
from xutils._engine.stage import Stage
from xutils._util import InputError, by_flat_name, is_array, is_listed_text, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, arrays_like, host, is_tracing

if TYPE_CHECKING:
    from xutils._engine.metric import Metric


class Collection(Mapping[str, "Metric"]):
    """Named metrics with the pure form of one. What several need from a batch is computed once.

    Its state is a dict of the metrics' own states, so it is a pytree in both frameworks.

    Args:
        metrics: The metrics by name.

    >>> from xutils import metrics as M
    >>> suite = M.Collection({"acc": M.Accuracy(top_k=(1, 2)), "loss": M.Loss()})
    >>> state = suite.update(suite.init(), [[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2], loss=0.7)
    >>> {name: float(value) for name, value in suite.compute(state).items()}
    {'acc/top1': 0.5, 'acc/top2': 1.0, 'loss': 0.7}
    """

    def __init__(self, metrics: Mapping[str, "Metric"]) -> None:
        if not isinstance(metrics, Mapping) or len(metrics) == 0:
            raise ValueError(
                f'metrics must be a dict of names to metrics, as in {{"acc": Accuracy()}}, '
                f"got {metrics!r:.60}"
            )
        for name, metric in metrics.items():
            if not isinstance(name, str) or not hasattr(metric, "__plan__"):
                raise ValueError(
                    f"metrics must map strings to instances such as Accuracy() or "
                    f'create("accuracy"), or for a function, mean_of(function); got {name!r}: '
                    f"{metric!r}"
                )
        self.plans = plans = {name: plan_of(metric) for name, metric in metrics.items()}
        self.array_stage = Stage({n: p for n, p in plans.items() if not p.on_host}, False)
        self.host_stage = Stage({n: p for n, p in plans.items() if p.on_host}, True)
        self.routes = [route for plan in plans.values() for route in plan.routes]
        self.refusing = {name: plan for name, plan in plans.items() if plan.refused}
        self.sample_tests = [
            plan.inputs.is_one_sample
            for plan in plans.values()
            if plan.inputs.is_one_sample is not None and "target" not in plan.inputs.sources
        ]
        self.needs_length = any(route.form == "array or dict" for route in self.routes)
        self.checks_order = any(route.form == "ranked array" for route in self.routes)
        self.encodes = any(route.encode and route.encode.needs_host for route in self.routes)

    def init(self, like: Any = None) -> dict[str, State]:
        """The state of no samples.

        Args:
            like: A backend's name, or an array whose device to use; by default NumPy. A metric
                that measures on the host keeps its state in NumPy.

        Returns:
            Each metric's state, by name.
        """
        ops, like = arrays_like(like)
        return {
            name: pack(plan.schema.empty(*((host(), None) if plan.on_host else (ops, like))))
            for name, plan in self.plans.items()
        }

    def update(
        self,
        state: Mapping[str, State],
        pred: Any = None,
        target: Any = None,
        *,
        mask: Any = None,
        weights: Any = None,
        **extras: Any,
    ) -> dict[str, State]:
        """Add a batch. Nothing is changed in place, and only host metrics wait for the device.

        Args:
            state: What `init`, `update` or `merge` gave.
            pred: The predictions.
            target: The truth.
            mask: True for the samples that count. It matches their leading axes.
            weights: How much each sample counts, in the same layout.
            **extras: Further inputs, such as `loss`. One that no metric reads is an error.

        Returns:
            The state after the batch.
        """
        arguments = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        if self.host_stage.plans and is_tracing(*tree_leaves([arguments, state], is_listed_text)):
            for_each(self.host_stage.plans, _refuse_trace)
        arrays = for_each(self.plans, lambda _, own: arrays_of(own), by_name(self, state))
        given, updated = validate_arguments(self, arguments), dict(state)
        if self.encodes:
            for_each(self.plans, partial(_need_units, given=given))
        length, leaves = batch_length(self, given), tree_leaves(given, is_listed_text)
        if self.host_stage.plans:
            updated.update(_advanced(self.host_stage, host(), None, length, state, given))
        if self.array_stage.plans:
            ops, like = arrays_for(
                *leaves, *[x for name in self.array_stage.plans for x in arrays[name][:1]]
            )
            updated.update(_advanced(self.array_stage, ops, like, length, state, given))
        return updated

    def merge(self, state: Mapping[str, State], other: Mapping[str, State]) -> dict[str, State]:
        """Join two states.

        Args:
            state: A state of this collection.
            other: Another one.

        Returns:
            The state of the samples of both.
        """
        return for_each(self.plans, Plan.merge, by_name(self, state), by_name(self, other))

    def compute(self, state: Mapping[str, State]) -> dict[str, Array]:
        """The results. Bad values that `update` counted raise ValueError, or in a trace give NaN.

        Args:
            state: A state of this collection.

        Returns:
            Arrays under flat names, such as "acc/top1", as an `Evaluator` has them.
        """
        return by_flat_name(for_each(self.plans, Plan.compute, by_name(self, state)))

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "a Collection is not called: write state = suite.update(suite.init(), pred, target) "
            "and suite.compute(state), or let xutils.Evaluator(suite) hold the state"
        )

    def __getitem__(self, name: str) -> "Metric":
        return self.plans[name].metric

    def __iter__(self) -> Iterator[str]:
        return iter(self.plans)

    def __len__(self) -> int:
        return len(self.plans)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return f"Collection({{{', '.join(f'{n!r}: {describe(m)}' for n, m in self.items())}}})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Collection, (dict(self),)


def by_name(collection: Collection, state: Mapping[str, State]) -> Mapping[str, State]:
    if not isinstance(state, Mapping) or set(state) != set(collection.plans):
        got = f"the names {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise InputError(f"the state must be from init(), with {list(collection.plans)}; got {got}")
    return state


def validate_arguments(collection: Collection, arguments: Mapping[str, Any]) -> Inputs:
    """The `arguments` that are not None. A misspelt or misplaced one must not be dropped."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if len(given) > ("pred" in given) + ("target" in given):
        for_each(collection.refusing, partial(Plan.refuse, given=given))
        read = {"pred", "target", "mask", *[n for route in collection.routes for n in route.reads]}
        read.update([route.name for route in collection.routes if route.reads_its_own_input(given)])
        if unread := [name for name in given if name not in read]:
            raise InputError(
                f"no metric reads {', '.join(unread)}; what is read is {', '.join(sorted(read))}. "
                "Leave it out, or give it to a metric with .on(...)"
            )
    return given


def batch_length(collection: Collection, given: Inputs, default: int | None = None) -> int | None:
    """The rows of the target, or else of the predictions, if any metric needs their number."""
    if not collection.needs_length:
        return None
    rows = batch_rows(collection, given, ("target", "pred"))
    return default if rows is None else rows


def batch_rows(collection: Collection, given: Inputs, names: Iterable[str]) -> int | None:
    """The rows of the first of these inputs that has any."""
    if is_one_sample(collection, given):
        return 1
    for name in names:
        if lengths := list_lengths(collection, given, name) or row_counts(given.get(name)):
            return lengths[0]
    return None


def is_one_sample(collection: Collection, given: Inputs) -> bool:
    """Whether a metric reads the batch as a single image, say, whose first axis is its height."""
    if not collection.sample_tests:
        return False
    ndims = [given[name].ndim for name in ("pred", "target") if is_array(given.get(name))]
    return bool(ndims) and any([test(max(ndims)) for test in collection.sample_tests])  # noqa: C419


def list_lengths(collection: Collection, given: Inputs, *names: str) -> list[int]:
    """The length of each of these inputs that a host metric reads as a list of the samples."""
    samples = [r.name for r in collection.routes if r.form == "anything" and r.is_direct]
    return [
        len(given[n]) for n in names if n in samples and isinstance(given.get(n), (list, tuple))
    ]


def row_counts(tree: Any) -> list[int]:
    """The length of each array in `tree` that has an axis, and of each list of other values."""
    return [
        len(leaf) if is_list_of_values(leaf) else leaf.shape[0]
        for leaf in tree_leaves(tree, is_leaf=is_list_of_values)
        if is_list_of_values(leaf) or getattr(leaf, "ndim", None)
    ]


def is_list_of_values(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple))
    return is_list and not any(map(is_array, tree_leaves(value, is_listed_text)))


def _advanced(
    stage: Stage, ops: Kernels, like: Array, length: int | None, state: Any, given: Inputs
) -> dict[str, State]:
    fields = for_each(stage.plans, lambda plan, own: plan.fields_on(ops, own, like), state)
    with ops.quiet():
        advance = stage.step(ops, length, fields, given)
    states = for_each(stage.plans, _stored, fields, advance.merged, advance.dynamic_deltas)
    for own in states.values():  # so that `compute` notices if it is being differentiated
        own["bad_weights"] = ops.depending_on(own["bad_weights"], given)
    return states


def _stored(plan: Plan, fields: Fields, merged: Fields, dynamic_deltas: Fields) -> State:
    """Outside an Evaluator, nothing can add a field, or grow one under a trace."""
    if dynamic_deltas:
        raise InputError("got a dict of values: name its keys, as in Loss(keys=('kl', 'ce'))")
    for name, field in merged.items():
        if plan.schema[name].grows and is_tracing(field["weight"]):
            raise InputError(
                "keeps every sample, and a compiled function cannot grow its state: pass "
                "capacity=<most samples>, or use an Evaluator"
            )
    return pack({**fields, **merged})


def _need_units(plan: Plan, given: Inputs) -> None:
    has_units = plan.inputs.sources.get("unit", given.get("unit")) is not None
    if plan.wrapping.resampling is not None and not has_units:
        raise InputError(
            "needs unit= here, such as each sample's index in the dataset, since positions would "
            "start again in each state. An Evaluator counts them by itself"
        )


def _refuse_trace(plan: Plan) -> None:
    raise InputError(
        "measures on the host, so it cannot run inside a compiled function: update it outside, or "
        "use an Evaluator, which compiles the other metrics and runs this one beside them"
    )
