"""Filling a short batch up to the size that is already compiled."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from xutils._tree import is_array, tree_leaves, tree_map
from xutils.backend import Array, Arrays, arrays_for


def length_of(batch: Any) -> int:
    """The size that most first axes have."""
    sizes = Counter(leaf.shape[0] for leaf in tree_leaves(batch) if is_array(leaf) and leaf.ndim)
    return int(sizes.most_common(1)[0][0]) if sizes else 1


def is_short_of(batch: Any, length: int, full: Any) -> bool:
    """Whether more rows, and nothing else, would give `batch` the shapes of `full`."""
    full_length = length_of(full)
    if not 0 < length < full_length or _structure(batch) != _structure(full):
        return False

    def fits(leaf: Any, model: Any) -> bool:
        if not is_array(leaf) or leaf.shape == model.shape:
            return True
        rows = (*leaf.shape[:1], *model.shape[:1])
        return rows == (length, full_length) and leaf.shape[1:] == model.shape[1:]

    return length == length_of(batch) and all(tree_leaves(tree_map(fits, batch, full)))


def filled_with_its_own_rows(batch: Any, full: Any) -> Any:
    def fill(leaf: Any, model: Any) -> Any:
        ops, like = arrays_for(leaf)
        return ops.xp.take(leaf, ops.arange(model.shape[0], like) % leaf.shape[0], axis=0)

    return _filled(fill, batch, full)


def filled_with_other_rows(batch: Any, full: Any) -> Any:
    def fill(leaf: Any, model: Any) -> Any:
        return arrays_for(leaf)[0].xp.concat([leaf, model[leaf.shape[0] :, ...]])

    return _filled(fill, batch, full)


def _filled(fill: Callable[[Array, Array], Array], batch: Any, full: Any) -> Any:
    """Each short array is filled, and sharded as in `full`, which is compiled for."""

    def of_leaf(leaf: Any, model: Any) -> Any:
        if not is_array(leaf) or leaf.shape == model.shape:
            return leaf
        return arrays_for(leaf)[0].on_mesh(fill, leaf, model, like=model)

    return tree_map(of_leaf, batch, full)


def fingerprints(ops: Arrays, arrays: list[Array]) -> list[Array]:
    """Numbers for each row of each array, which change when the row does."""
    xp, sums = ops.xp, []
    for array in arrays:
        values = ops.floating(array) * 0.618
        values = xp.where(xp.isfinite(values), values, 0.0)
        # Squares, as a row of probabilities always sums to 1; and those of the fractional parts,
        # as a huge constant that hides a logit would drown the rest of its row.
        for part in (values, values - xp.round(values)):
            sums.append(xp.sum(part * part, axis=tuple(range(1, array.ndim))))
    return sums


def evidence(ops: Arrays, outcome: Any, length: int) -> list[Any]:
    """All that a padded step says of its `length` real rows, on the host."""
    found = [ops.to_numpy(prints)[:length] for prints in outcome.fingerprints]
    for fields in (*outcome.advance.merged.values(), *outcome.advance.loose.values()):
        for field in tree_map(ops.to_numpy, fields).values():
            is_samples = isinstance(field, dict)
            found += (
                [c[field["weight"] != 0] for c in field.values() if c.ndim]
                if is_samples
                else [field]
            )
    return found


def _structure(batch: Any) -> Any:
    return tree_map(lambda leaf: (type(leaf), getattr(leaf, "dtype", None)), batch)
