"""Gives classes and functions their public path, which is what a pickle stores."""

import sys
from typing import Any


def publish(package: str, *values: Any) -> None:
    """Make pickles name these values as members of `package`, so that their files are free to move.

    Without `values`, this takes the package's `__all__`. Pass the private classes that are inside
    users' pickles as well. Their names are then a stored format.
    """
    members = vars(sys.modules[package])
    if not values:
        exported = [members[name] for name in members["__all__"]]
        values = tuple(x for x in exported if getattr(x, "__qualname__", "") in members["__all__"])
    for value in values:
        if not hasattr(sys.modules[value.__module__], "__path__"):  # or another package has it
            value.__module__, members[value.__name__] = package, value
