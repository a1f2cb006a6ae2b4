"""The interface for finding the live objects that a `state_dict()` or a tensor was taken from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from xutils._util import KeyPath
from xutils.backend.storage import Holder


class Live(Protocol):
    def holders(
        self,
        values: Mapping[KeyPath, Any],
        loaded: Sequence[Holder],
        instances_of: Callable[[type], list[Any]],
    ) -> dict[KeyPath, Holder]:
        """Return a holder for each value that belongs to a live model or optimizer.

        The holder loads into that object. If it cannot, its `objections` say why.

        Args:
            values: The containers and leaves of a template, parents first.
            loaded: The template's own holders. What they load needs no other.
            instances_of: Finds the program's live objects of a class.
        """
