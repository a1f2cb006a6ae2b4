"""Warnings that point at the user's own code."""

import inspect
import warnings

_OURS = ("xutils", "xutils_numpy", "xutils_torch", "xutils_jax")


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` that points at the line that called into this library."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
