"""One tree in one file."""

from typing import Any

from xutils._util import PathLike
from xutils.backend import backend_for
from xutils.serialization.format import reading
from xutils.serialization.tree.decoding import decode_tree
from xutils.serialization.tree.encoding import Draft
from xutils.serialization.tree.restoring import materialize, restore
from xutils.serialization.tree.structure import is_array


def save(path: PathLike, tree: Any) -> None:
    """Write a tree to one safetensors file, atomically.

    Args:
        path: The file.
        tree: Nested arrays and plain values. A model, an optimizer, a generator or anything with
            `state_dict` is saved as its state.

    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/tree.safetensors", {"weight": np.ones(2), "betas": (0.9, 0.99)})
    ...     load(f"{folder}/tree.safetensors")
    {'weight': array([1., 1.]), 'betas': (0.9, 0.99)}
    """
    draft = Draft(path)
    draft.add("tree", tree)
    draft.write()


def load(path: PathLike, *, like: Any = None) -> Any:
    """Read and verify what `save` wrote, or read any safetensors file as a dict.

    Args:
        path: The file.
        like: A backend's name, an array, or a template: a tree that the file must fit, whose
            containers and devices the result has. Models and other objects in a template are loaded
            in place, and are left untouched if anything does not fit.

    Returns:
        The tree. Without `like`, its arrays are NumPy's.
    """
    with reading(path) as reader:
        saved = decode_tree(reader)
        if like is None:
            return materialize(saved, None)
        if isinstance(like, str):
            return materialize(saved, backend_for(like))
        if is_array(like):
            return materialize(saved, backend_for(like), like)
        return restore(saved, like, path)
