"""Eval mode for modules that several evaluations use at once, as in threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

Undo = Callable[[], None]

_LOCK = threading.RLock()
_TURNS = count()


@dataclass(eq=False)
class _Lease:
    modules: set[int]
    undos: dict[int, Undo] = field(default_factory=dict)
    """By the turn at which their changes were made."""


_LEASES: list[_Lease] = []


@contextmanager
def shared_mode_switch(modules: Iterable[object], switch: Callable[[], Undo]) -> Iterator[None]:
    """Call `switch`, and the function that it gives once none of `modules` is in use any more."""
    lease = _Lease({id(module) for module in modules})
    with _LOCK:
        lease.undos[next(_TURNS)] = switch()
        _LEASES.append(lease)
    try:
        yield
    finally:
        with _LOCK:
            _LEASES.remove(lease)
            if heir := next((other for other in _LEASES if other.modules & lease.modules), None):
                heir.modules |= lease.modules
                heir.undos |= lease.undos
            else:
                for turn in sorted(lease.undos, reverse=True):
                    lease.undos[turn]()
