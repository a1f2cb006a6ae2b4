"""Saved forms on the host: what is stored, sent between processes, and finished."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xutils._tree import tree_leaves, tree_map
from xutils.metrics._base import Metric
from xutils.metrics._checks import InputError
from xutils.metrics._schema import Fields, Schema, host


def schema_of(metric: Metric, names: Iterable[str]) -> Schema:
    """The fields of `metric`, with those among `names` that it finds in the data."""
    return Schema({**metric._schema, **metric._including(names)._schema})


def merge_saved(metric: Metric, *each: Fields) -> Fields:
    schema = schema_of(metric, [name for saved in each for name in saved])
    merged: Fields = {}
    with host().quiet():
        for name, kind in schema.items():
            parts = [saved[name] for saved in each if name in saved]
            merged[name] = kind.merge_all(host(), parts or [kind.empty(host(), None)])
    return merged


def finish(metric: Metric, saved: Fields) -> Any:
    """The result in NumPy, with the keys that were found in the data."""
    enlarged = metric._including(saved)
    for name in saved.keys() - enlarged._schema.keys():
        if any(np.any(part) for part in tree_leaves(saved[name])):
            raise InputError(
                "got a dict in some batches and a single value in others: give that one a key too",
                type(metric).__name__,
            )
    return enlarged._finish(saved)


def widened(saved: Fields) -> Fields:
    """A copy in float64 and int64."""
    return dict(
        tree_map(lambda x: x.astype(np.float64 if x.dtype.kind == "f" else np.int64), saved)
    )
