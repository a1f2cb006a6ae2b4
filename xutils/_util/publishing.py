"""Gives classes and functions their public path, which is what a pickle stores."""

import sys
from typing import Any


def publish(package: str, *values: Any) -> None:
    """Make pickles name `values`, and the package's `__all__`, as members of `package`.

    Their files are then free to move. Pass the private classes that are inside users' pickles,
    whose names are a stored format from then on.
    """
    members = vars(sys.modules[package])
    names = members.get("__all__", ())
    exported = [members[n] for n in names if getattr(members.get(n), "__qualname__", "") == n]
    for value in (*values, *exported):
        if not hasattr(sys.modules[value.__module__], "__path__"):  # else it is already published
            value.__module__, members[value.__name__] = package, value
