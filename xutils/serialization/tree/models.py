"""Models that record their constructor's arguments, so that they can be rebuilt."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast, overload

from xutils._util import PathLike, map_plain
from xutils.backend import Holder, Placeholder, adapter_for, imported_adapters
from xutils.serialization.format import CheckpointError
from xutils.serialization.location import StorageOptions, locate
from xutils.serialization.tree.constructors import (
    accepted_kwargs,
    captures_init,
    find_class,
    positional_names,
    saved_arguments,
    with_overrides,
)
from xutils.serialization.tree.copies import copy_state
from xutils.serialization.tree.decoding import decode, decode_tree
from xutils.serialization.tree.encoding import Draft
from xutils.serialization.tree.files import open_user_file
from xutils.serialization.tree.restoring import restore
from xutils.serialization.tree.structure import (
    holder_of,
    is_array,
    model_and_variables,
    resolve_placeholder,
    to_plain,
)

Init = TypeVar("Init", bound=Callable[..., None])
Model = TypeVar("Model")

_SAVE_WEIGHTS_HINT = "store the weights alone, with save(path, model) and load(path, like=model)"


def capture_init(init: Init) -> Init:
    """Keep a constructor's `(args, kwargs)` on the model, in `_init_args_kwargs`.

    A subclass with its own `__init__` needs the decorator too. The outermost call is the one that
    is kept.

    An Equinox module keeps the arguments, other than arrays, in its tree structure, so they last
    through `jit` and updates. If `jax.tree.map` is to combine two such models, pass their
    constructor a key rather than an integer seed.

    Args:
        init: The model's `__init__`.

    Returns:
        The decorated method.

    >>> class Scale:
    ...     @capture_init
    ...     def __init__(self, size, gain=1.0): ...
    >>> Scale(3, gain=2.0)._init_args_kwargs
    ((3,), {'gain': 2.0})
    """
    if isinstance(init, type):
        raise TypeError(f"capture_init decorates {init.__name__}.__init__, not the class")

    @functools.wraps(init)
    def capturing(self: Any, /, *args: Any, **kwargs: Any) -> None:
        # Lists and dicts are copied, because constructors change them.
        adapter, arguments = adapter_for(self), map_plain(lambda value: value, (args, kwargs))
        if immutable := adapter.immutable_models(self):
            immutable.keep_call(self, init, *arguments)
        elif "_init_args_kwargs" not in vars(self):  # otherwise a subclass has recorded them
            vars(self)["_init_args_kwargs"] = adapter.init_record(*arguments)
        init(self, *args, **kwargs)

    vars(capturing)["_captures_init"] = True
    return cast(Init, capturing)


def serialize_model(model: Any) -> dict[str, Any]:
    """Describe a model, for `deserialize_model`.

    Args:
        model: A model whose `__init__` has `capture_init`. An Equinox model with a `State` is the
            pair `(model, state)`.

    Returns:
        A dict of its `class`, its `args` and `kwargs`, and a host copy of its `state`.
    """
    cls, args, kwargs = _constructor_call(model)
    return {"class": cls, "args": args, "kwargs": kwargs, "state": copy_state(model)}


def deserialize_model(package: Mapping[str, Any], strict: bool = False) -> Any:
    """Build a model, and load its state.

    The state is cast to the model's dtypes, as by torch's `load_state_dict`. The package is not
    modified. A class that takes `**kwargs` gets all the saved keyword arguments.

    Args:
        package: The result of `serialize_model`.
        strict: Whether to pass on keyword arguments that the class no longer takes. By default
            they are dropped with a warning.

    Returns:
        The model.
    """
    cls = package["class"]
    args, kwargs = map_plain(_copy_argument, (package["args"], dict(package["kwargs"])))
    state = to_plain(package["state"])
    model = _build(cls, args, kwargs if strict else accepted_kwargs(cls, kwargs), like=state)
    return restore(state, model, "the package's state", dtypes="cast")


@contextmanager
def swap_state(model: Any, state: Any) -> Iterator[None]:
    """Load another state into a model for a `with` block, and restore its own state afterwards.

    The model's own state also returns after an exception. The other state is cast to the model's
    dtypes. Equinox models and Linen variables need no swap: call the other model, or pass the other
    variables.

    Args:
        model: A torch or NNX module, or an object with `state_dict`.
        state: The state to use meanwhile.

    Returns:
        A context manager.
    """
    holder = _holder(
        model,
        "Equinox models and Linen variables cannot change in place, and need no swap: keep the "
        "other model or variables, as in best = model, and call best(x) or module.apply(best, x)",
    )
    original = copy_state(model) if holder.overwrites else holder.state()
    restore(to_plain(state), model, "the state", dtypes="cast")
    try:
        yield
    finally:
        if holder.fixed:
            holder.load(original)
        else:
            restore(to_plain(original), model, "the original state")


def save_model(path: PathLike, model: Any, *, storage_options: StorageOptions = None) -> None:
    """Write a model's state and its constructor's arguments, for `load_model`.

    The arguments may be plain values, arrays, dtypes, devices and `nnx.Rngs`. A function, a module
    or a config object raises an error that names the argument. An Equinox model whose layers
    `tree_at` has changed is refused too. Store such models with `save`.

    Args:
        path: The file, or its URL.
        model: A model whose `__init__` has `capture_init`. An Equinox model with a `State` is the
            pair `(model, state)`.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.
    """
    cls, args, kwargs = _constructor_call(model)
    names = positional_names(cls)
    draft = Draft(locate(path, storage_options))
    draft.add("tree", model)
    draft.add("class", {"module": cls.__module__, "name": cls.__qualname__})
    # Positional arguments go under their names, so that an error can name them.
    positional = {names[i] if i < len(names) else i: value for i, value in enumerate(args)}
    draft.add("init", {"args": positional, "kwargs": kwargs}, exact=True)
    draft.write()


@overload
def load_model(
    path: PathLike, cls: type[Model], *, storage_options: StorageOptions = None, **overrides: Any
) -> Model: ...
@overload
def load_model(
    path: PathLike, cls: None = None, *, storage_options: StorageOptions = None, **overrides: Any
) -> Any: ...
def load_model(
    path: PathLike,
    cls: type | None = None,
    *,
    storage_options: StorageOptions = None,
    **overrides: Any,
) -> Any:
    """Build the model that `save_model` wrote.

    Args:
        path: The file, or its URL.
        cls: The model's class. By default it is looked up by the saved name, among the classes
            that the program has defined.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.
        **overrides: Constructor arguments that replace the saved ones.

    Returns:
        The model, with its saved state. For a saved pair `(model, state)`, that pair.

    Notes:
        Loading imports nothing that the file names. It builds only `cls`, or a class that the
        program has already defined with `capture_init`. The weights keep the dtypes that they were
        saved with. A keyword argument that the class no longer takes is dropped with a logged
        warning.

        A saved `nnx.Rngs` argument is only a placeholder, which `rngs=` overrides. Either one
        serves only the constructor. The model's own random streams are part of its state, and
        continue from where they were saved.
    """
    with open_user_file(locate(path, storage_options)) as reader:
        if "init" not in reader.fields:
            raise CheckpointError(
                f"cannot load {path}: save_model did not write it; "
                "build the model, and call load(path, like=model)"
            )
        with reader.parsing():
            named, call = decode(reader, "class"), decode(reader, "init")
            module, name = str(named["module"]), str(named["name"])
            positional, keywords = dict(call["args"]), dict(call["kwargs"])
        cls = cls or find_class(module, name, path)
        args, kwargs = saved_arguments(cls, *restore((positional, keywords), None, path))
        kwargs, saved = accepted_kwargs(cls, kwargs), decode_tree(reader)
        model = _build(cls, *with_overrides(cls, args, kwargs, overrides), like=saved)
        loaded = restore(saved, model, path, dtypes="keep")
    # In Equinox, settings such as a dropout rate are leaves, so loading has undone the overrides.
    if overrides and (immutable := _immutable_support(model_and_variables(model, None)[0])):
        return immutable.overridden(loaded, model, lambda: _build(cls, args, kwargs, like=saved))
    return loaded


def _build(cls: type, args: Any, kwargs: dict[str, Any], like: Any) -> Any:
    """Construct a model. If `like` is a pair `(model, state)`, return such a pair."""
    model = cls(*args, **kwargs)
    immutable = _immutable_support(model)
    return immutable.with_state(model) if immutable and type(like) is tuple else model


def _immutable_support(model: Any) -> Any:
    answers = (adapter.immutable_models(model) for adapter in imported_adapters())
    return next(filter(None, answers), None)


def _holder(model: Any, cure: str) -> Holder:
    if holder := holder_of(model):
        return holder
    raise TypeError(
        "expected a torch or NNX module, or an object with state_dict and load_state_dict, got "
        f"{type(model).__name__}. {cure}"
    )


def _constructor_call(saved: Any) -> tuple[type, tuple[Any, ...], dict[str, Any]]:
    model, _ = model_and_variables(saved, None)
    if not (immutable := _immutable_support(model)):
        model = _holder(
            model,
            "An Equinox model, or its pair (model, state), works too. Linen keeps its weights "
            "apart from the module: use save(path, variables) and load(path, like=variables), "
            "or in memory, copy_state(variables)",
        ).unwrapped()
    cls = type(model)
    call = immutable.kept_call(model) if immutable else vars(model).get("_init_args_kwargs")
    # If only a parent class captures its arguments, they would not build the subclass.
    if not captures_init(cls) or call is None:
        raise TypeError(
            f"decorate {cls.__name__}.__init__ with capture_init, to keep its arguments, or "
            f"{_SAVE_WEIGHTS_HINT}"
        )

    def arguments() -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = map_plain(lambda value: value, tuple(call))
        return args, kwargs

    if immutable and (why := immutable.difference(saved, lambda: _build(cls, *arguments(), saved))):
        raise ValueError(
            f"the arguments of {cls.__name__} would not build this model again: {why}, or "
            f"{_SAVE_WEIGHTS_HINT}"
        )
    return cls, *arguments()


def _copy_argument(argument: Any) -> Any:
    """Copy a constructor argument, so that loading the new model cannot change the old one."""
    if isinstance(argument, Placeholder):
        return resolve_placeholder(argument)
    return copy.deepcopy(argument) if holder_of(argument) or is_array(argument) else argument
