"""Evaluation and training utilities for PyTorch and JAX/Flax, written once."""

import importlib
from typing import TYPE_CHECKING

from xutils import _moved

__version__ = "0.2.0"
__all__ = [
    "Evaluator",
    "Report",
    "compare",
    "compat",
    "coords",
    "data",
    "distributed",
    "evaluate",
    "integrations",
    "metrics",
    "plot",
    "seeding",
    "serialization",
    "table",
    "testing",
    "training",
]

if TYPE_CHECKING:
    from xutils import (
        compat,
        coords,
        data,
        distributed,
        integrations,
        metrics,
        plot,
        seeding,
        serialization,
        testing,
        training,
    )
    from xutils.evaluation import Evaluator, evaluate
    from xutils.reports import Report, compare, table
else:

    def __getattr__(name: str) -> object:
        """Everything loads at first use, which keeps `import xutils` quick."""
        if name in ("Report", "compare", "table"):
            return getattr(importlib.import_module("xutils.reports"), name)
        if name in ("Evaluator", "evaluate"):
            return getattr(importlib.import_module("xutils.evaluation"), name)
        if name in __all__:
            return importlib.import_module(f"xutils.{name}")
        raise AttributeError(f"module 'xutils' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
