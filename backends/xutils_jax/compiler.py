"""Compiling with jax.jit, which freezes captured values. User code is therefore retraced."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, cast

import jax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import NamedSharding, get_abstract_mesh

from xutils.backend import Array, Compiler, Function, cached_by_key
from xutils_jax import meshes
from xutils_jax.programs import key_of
from xutils_jax.text import TextStandIn, is_text, is_text_or_list, refusing_text

Result = TypeVar("Result")


class JaxCompiler(Compiler):
    is_on_by_default = True
    compiles_each_operation = True

    def jit(self, function: Function) -> Function:
        return cast(Function, jax.jit(function))

    def compile_step(self, step: Function, key: Hashable, runs_user_code: bool) -> Function:
        return cast(Function, Retraced(step) if runs_user_code else cached_by_key(key, _jit(step)))

    def can_trace_now(self, like: Array) -> bool:
        return not isinstance(like.sharding, NamedSharding) and get_abstract_mesh().empty

    def trace_now(self, function: Function, arrays: list[Array]) -> tuple[Function, Hashable]:
        jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(arrays)
        run, structure = jaxpr_as_fun(jaxpr), jax.tree.structure(outputs)
        return cast(Function, lambda leaves: jax.tree.unflatten(structure, run(*leaves))), key_of(
            jaxpr, arrays
        )

    def flatten(self, tree: Any) -> tuple[list[Any], Any]:
        return jax.tree.flatten(tree)

    def has_explicit_axes(self, values: Iterable[Any]) -> bool:
        arrays = [value for value in values if isinstance(value, jax.Array)]
        return any(jax.typeof(array).sharding.mesh.explicit_axes for array in arrays)

    def first_sharded(self, values: Iterable[Any]) -> Array:
        return next(filter(meshes.is_sharded, values), None)

    def on_mesh(self, function: Callable[..., Result], *trees: Any, like: Array = None) -> Result:
        return cast(Result, meshes.on_mesh(function, trees, like))


class Retraced:
    """Traces a function at its first call, and compiles it only if the resulting program is new.

    The function may pass strings from its arguments to its result, but may not read them. Lists of
    numbers are passed through in the same way, unless the function turns out to read one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traces: dict[Any, Any] = {}
        self._reads_lists = False

    def __call__(self, *arguments: Any) -> Any:
        if not self._reads_lists:
            try:
                return self._call(arguments, is_text_or_list)
            except Exception:
                leaves = jax.tree.leaves(arguments, is_text_or_list)
                if not any(type(leaf) is list and not is_text(leaf) for leaf in leaves):
                    raise
                self._reads_lists = True
        return self._call(arguments, is_text)

    def _call(self, arguments: tuple[Any, ...], is_opaque: Callable[[Any], bool]) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        texts = {}
        if not all(isinstance(leaf, jax.Array) for leaf in leaves):
            leaves, structure = jax.tree.flatten(arguments, is_opaque)
            texts = {i: leaf for i, leaf in enumerate(leaves) if is_opaque(leaf)}
        arrays = [None if i in texts else leaf for i, leaf in enumerate(leaves)]
        kinds = [type(x) if i in texts else jax.typeof(x) for i, x in enumerate(leaves)]
        signature = structure, tuple(kinds)
        trace = self._traces.get(signature)
        if trace is None:
            trace = self._traces[signature] = self._trace(structure, arrays, texts)
        executable, result_structure, passed_on = trace
        results = executable(*jax.tree.leaves(arrays))
        for place, source in passed_on:
            results.insert(place, texts[source])
        return jax.tree.unflatten(result_structure, results)

    def _trace(self, structure: Any, arrays: list[Array], texts: dict[int, Any]) -> Any:
        layout: list[Any] = []

        def flat(arrays: list[Array]) -> list[Array]:  # a new function, so JAX traces it afresh
            leaves = [TextStandIn(texts[i], i) if i in texts else x for i, x in enumerate(arrays)]
            with refusing_text():
                result = self._function(*jax.tree.unflatten(structure, leaves))
            results, result_structure = jax.tree.flatten(result)
            passed_on = [(i, x.leaf_index) for i, x in enumerate(results) if type(x) is TextStandIn]
            layout.extend([result_structure, passed_on])
            return [leaf for leaf in results if type(leaf) is not TextStandIn]

        jaxpr = jax.make_jaxpr(flat)(arrays)
        key = key_of(jaxpr, jax.tree.leaves(arrays))
        return cached_by_key(key, _jit(jaxpr_as_fun(jaxpr))), *layout


def _jit(function: Callable[..., Any]) -> Any:
    def step(*arguments: Any) -> Any:  # the name shows in JAX's logs and profiles
        return function(*arguments)

    return jax.jit(step)


COMPILER = JaxCompiler()
