"""Imports of optional dependencies."""

import importlib
from importlib.util import find_spec
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the extra that provides it."""
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f"{package} is not installed: install xutils with its '{extra}' extra, "
            f'as in pip install ".[{extra}]" from a checkout',
            name=package,
        )
    return importlib.import_module(module)
