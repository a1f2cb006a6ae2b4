"""The evaluators of one stage of a Lightning trainer, across its dataloaders and processes."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from xutils._comm import Communicator
from xutils._engine import Collection
from xutils.evaluation import Evaluator
from xutils.reports import Report, direction_among


class Tally:
    """Holds an evaluator per dataloader. Every process must make each call that has `sync=True`."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._evaluators: dict[str, Evaluator] = defaultdict(partial(Evaluator, collection))

    def update(self, loader: str, arguments: Mapping[str, Any]) -> None:
        self._evaluators[loader].update(**arguments)

    def higher_is_better(self, result: str) -> bool | None:
        tags = {name: metric.higher_is_better for name, metric in self._collection.items()}
        return direction_among(tags, result)

    def reports(self, sync: bool) -> dict[str, Report]:
        """Return a report per dataloader, including loaders that fed only other processes."""
        loaders = {name for names in _gather(list(self._evaluators), sync) for name in names}
        return {name: self._evaluators[name].compute(sync) for name in sorted(loaders)}

    def states(self, sync: bool) -> list[dict[str, Any]]:
        """Return, for each process, its evaluators' states by dataloader."""
        states = {name: evaluator.state_dict() for name, evaluator in self._evaluators.items()}
        return _gather(states, sync)

    def take_over(self, states: list[dict[str, Any]]) -> None:
        for by_loader in states:
            for name, state in by_loader.items():
                saved = Evaluator(self._collection)
                saved.load_state_dict(state)
                self._evaluators[name].merge(saved)


def _gather(tree: Any, sync: bool) -> list[Any]:
    return Communicator("LightningMetrics").gather(tree) if sync else [tree]
