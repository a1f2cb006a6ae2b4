"""What one stage of a trainer has measured, on all its loaders and processes."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from xutils._comm import Communicator
from xutils._engine import Collection
from xutils.evaluation import Evaluator
from xutils.integrations._directions import higher_is_better
from xutils.reports import Report


class Tally:
    """An evaluator for each loader that gave a batch. With `sync`, all processes make each call."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._evaluators: dict[str, Evaluator] = defaultdict(partial(Evaluator, collection))

    def update(self, loader: str, arguments: Mapping[str, Any]) -> None:
        self._evaluators[loader].update(**arguments)

    def higher_is_better(self, result: str) -> bool | None:
        return higher_is_better(self._collection, result)

    def reports(self, sync: bool) -> dict[str, Report]:
        """By loader, also of those that gave only other processes a batch."""
        loaders = {name for own in _of_each_process(list(self._evaluators), sync) for name in own}
        return {name: self._evaluators[name].compute(sync) for name in sorted(loaders)}

    def states(self, sync: bool) -> list[dict[str, Any]]:
        """Those of each process, by loader."""
        own = {name: evaluator.state_dict() for name, evaluator in self._evaluators.items()}
        return _of_each_process(own, sync)

    def take_over(self, states: list[dict[str, Any]]) -> None:
        for of_process in states:
            for name, state in of_process.items():
                saved = Evaluator(self._collection)
                saved.load_state_dict(state)
                self._evaluators[name].merge(saved)


def _of_each_process(tree: Any, sync: bool) -> list[Any]:
    return Communicator("LightningMetrics").gather(tree) if sync else [tree]
