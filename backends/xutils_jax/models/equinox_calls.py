"""Recording the constructor arguments of an Equinox module, to rebuild the module later."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from xutils._util import map_plain
from xutils_jax.storage import STORAGE

_NAMELESS = "<PjitFunction>"


class _Docstring(str):
    """A module's docstring that also carries the arguments of its constructor.

    Flattening a module keeps only its fields and the attributes that `functools.wraps` sets, such
    as `__doc__`. Those attributes are part of the tree structure, which `jit` and `jax.tree.map`
    compare. So two instances are equal if their arguments differ only in arrays, such as keys.
    """

    call: tuple[Any, Any]
    settings: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Docstring) and self.settings == other.settings

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.settings)

    def __repr__(self) -> str:
        return f"capture_init({self.settings})"


@dataclass(frozen=True, eq=False)
class _KeptArray:
    """A copy of an array argument that survives donation. A tracer keeps only shape and dtype."""

    values: Any = field(repr=False)
    is_of_jax: bool = field(repr=False)

    def array(self) -> Any:
        if isinstance(self.values, jax.ShapeDtypeStruct):
            return jnp.zeros(self.values.shape, self.values.dtype)
        return jnp.array(self.values) if self.is_of_jax else self.values.copy()


class EquinoxCalls:
    def keep_call(self, model: Any, init: Callable[..., None], args: Any, kwargs: Any) -> None:
        if isinstance(vars(model).get("__doc__"), _Docstring):
            return
        cls = type(model)
        args, kwargs = _map_leaves(_kept, (args, kwargs))
        named = inspect.signature(init).bind(None, *args, **kwargs)
        named.apply_defaults()
        doc = _Docstring(cls.__doc__ or "")
        doc.call = args, kwargs
        doc.settings = _without_addresses(repr(dict(list(named.arguments.items())[1:])))
        # Equinox replaces any of these that is unset by a sentinel, but `jit` needs a real name.
        vars(model).update(
            __doc__=doc,
            __module__=cls.__module__,
            __name__=cls.__name__,
            __qualname__=cls.__qualname__,
        )

    def kept_call(self, model: Any) -> tuple[Any, Any] | None:
        if not isinstance(doc := vars(model).get("__doc__"), _Docstring):
            return None
        args, kwargs = _map_leaves(lambda x: x.array() if type(x) is _KeptArray else x, doc.call)
        return args, kwargs

    def with_state(self, model: Any) -> tuple[Any, Any]:
        return eqx.nn.make_with_state(lambda: model)()

    def difference(self, saved: Any, build: Callable[[], Any]) -> str | None:
        built = _abstract(build)
        if _holds_its_state(built) and not _holds_its_state(saved):
            return "its State is missing. Pass the pair (model, state)"
        for ours, theirs in zip_longest(_outline(saved), _outline(built), fillvalue="nothing"):
            # A deep copy of a jitted function has lost its name, so it matches any function.
            prefix = ours.removesuffix(_NAMELESS)
            if ours != theirs and not (prefix != ours and theirs.startswith(prefix)):
                return f"it has {ours} where they give {theirs}. Change that in the constructor"
        return None

    def overridden(self, saved: Any, new: Any, build_old: Callable[[], Any]) -> Any:
        old = dict(jax.tree.leaves_with_path(_abstract(build_old)))
        changed = {
            path: leaf
            for path, leaf in jax.tree.leaves_with_path(new)
            if not eqx.is_array(leaf) and (path not in old or leaf != old[path])
        }
        return jax.tree.map_with_path(changed.get, saved)


def _map_leaves(function: Callable[[Any], Any], arguments: Any) -> Any:
    """Like `jax.tree.map`, but keep the order of plain dicts, which JAX would sort."""
    return map_plain(lambda value: jax.tree.map(function, value), arguments)


def _kept(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return _KeptArray(jax.ShapeDtypeStruct(value.shape, value.dtype), is_of_jax=True)
    if isinstance(value, jax.Array):
        with jax.ensure_compile_time_eval():
            return _KeptArray(STORAGE.host_copy(value), is_of_jax=True)
    return _KeptArray(value.copy(), is_of_jax=False) if isinstance(value, np.ndarray) else value


def _abstract(build: Callable[[], Any]) -> Any:
    """Call `build` with abstract arrays, or with real arrays if the constructor reads them."""
    try:
        return eqx.filter_eval_shape(build)
    except jax.errors.JAXTypeError:
        return build()


def _holds_its_state(model: Any) -> bool:
    """Whether the model still contains its initial state, which `make_with_state` would extract."""
    nodes = jax.tree.leaves(model, lambda node: isinstance(node, eqx.nn.StateIndex))
    indices = [node for node in nodes if isinstance(node, eqx.nn.StateIndex)]
    return any(not isinstance(index.marker, str) for index in indices)


def _outline(tree: Any, path: str = "model") -> list[str]:
    """Describe the parts of `tree` that a file does not restore: classes, shapes and code."""
    if hasattr(tree, "shape") and not isinstance(tree, type) and jax.tree_util.all_leaves([tree]):
        return [f"{path} of shape {tree.shape}"]
    if isinstance(tree, (int, float, complex)):  # `jax.jit` makes arrays of these
        return [f"{path} of shape ()"]
    if jax.tree_util.all_leaves([tree]):
        return [f"{path} = {_described(tree) if callable(tree) else type(tree).__name__}"]
    lines = [f"{path} = {type(tree).__name__}"]
    if isinstance(tree, eqx.Module):
        static = [each.name for each in fields(tree) if each.metadata.get("static")]
        lines += [f"{path}.{name} = {_described(getattr(tree, name))}" for name in static]
    for keys, child in jax.tree.leaves_with_path(tree, lambda node: node is not tree):
        lines += _outline(child, path + jax.tree_util.keystr(keys))
    return lines


def _described(value: Any) -> str:
    """Describe `value` so that equivalent functions from two constructor calls compare equal."""
    name = getattr(value, "__name__", None)
    if name == "<lambda>":
        return f"the lambda of line {inspect.unwrap(value).__code__.co_firstlineno}"
    return name if isinstance(name, str) else _without_addresses(eqx.tree_pformat(value))


def _without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
