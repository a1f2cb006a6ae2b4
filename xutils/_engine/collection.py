"""Named metrics that are updated together."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, cast

from xutils._engine.description import describe
from xutils._engine.metric import Metric
from xutils._engine.pipeline import Pipeline
from xutils._engine.plan import Plan, for_each, plan_of
from xutils._engine.schema import State
from xutils._util import flatten_names
from xutils.backend import Array


class Collection(Mapping[str, Metric]):
    """Named metrics with the same pure functions as a single metric. Shared work is done once.

    Its state is a dict of the metrics' own states, so it is a pytree in both frameworks.

    What several metrics need from the same inputs, such as the argmax, the checks of the labels or
    the counts of each class, is computed once, as it is in an `Evaluator`. Metrics that run your
    own code share nothing, so they may change what they compute in place.

    Args:
        metrics: The metrics by name.

    >>> from xutils import metrics as M
    >>> suite = M.Collection({"acc": M.Accuracy(top_k=(1, 2)), "loss": M.Loss()})
    >>> state = suite.update(suite.init(), [[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], [1, 2], loss=0.7)
    >>> {name: float(value) for name, value in suite.compute(state).items()}
    {'acc/top1': 0.5, 'acc/top2': 1.0, 'loss': 0.7}
    """

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        if not isinstance(metrics, Mapping) or len(metrics) == 0:
            raise ValueError(
                f'metrics must be a dict of names to metrics, as in {{"acc": Accuracy()}}, '
                f"got {metrics!r:.60}"
            )
        for name, metric in metrics.items():
            if not isinstance(name, str) or not hasattr(metric, "__plan__"):
                is_function = callable(metric) and not isinstance(metric, (type, Metric, Mapping))
                cure = ": wrap a function as mean_of(function)" if is_function else ""
                raise ValueError(
                    f"metrics must map strings to instances such as Accuracy() or "
                    f'create("accuracy"), got {name!r}: {metric!r}{cure}'
                )
        self.plans = {name: plan_of(metric) for name, metric in metrics.items()}
        self.pipeline = Pipeline(self.plans)

    def init(self, like: Any = None) -> dict[str, State]:
        """Make the state of no samples.

        Args:
            like: A backend's name, or an array whose device to use; by default NumPy. A metric
                that measures on the host keeps its state in NumPy.

        Returns:
            Each metric's state, by name.
        """
        return self.pipeline.init(like)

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
            target: The true values or labels.
            mask: True for the samples that count. It matches their leading axes.
            weights: How much each sample counts, in the same layout.
            **extras: Further inputs, such as `loss`. An extra that no metric reads raises an error.

        Returns:
            The state after the batch.
        """
        arguments = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        return self.pipeline.update(state, arguments)

    def merge(self, state: Mapping[str, State], other: Mapping[str, State]) -> dict[str, State]:
        """Merge two states.

        Args:
            state: A state of this collection.
            other: Another state of this collection.

        Returns:
            The state of the samples of both.
        """
        states = [self.pipeline.validate_state(own) for own in (state, other)]
        return for_each(self.plans, Plan.merge, *states)

    def compute(self, state: Mapping[str, State]) -> dict[str, Array]:
        """Compute the results. Bad values in a batch raise ValueError, or in a trace give NaN.

        Args:
            state: A state of this collection.

        Returns:
            Arrays under flat names, such as "acc/top1", as an `Evaluator` has them.
        """
        return flatten_names(
            for_each(self.plans, Plan.compute, self.pipeline.validate_state(state))
        )

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "a Collection is not called: write state = suite.update(suite.init(), pred, target) "
            "and suite.compute(state), or let xutils.Evaluator(suite) hold the state"
        )

    def __getitem__(self, name: str) -> Metric:
        return cast(Metric, self.plans[name].metric)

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
