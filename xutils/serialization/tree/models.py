"""Models that remember their constructor's arguments, and so can be built again."""

import copy
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast, overload

from xutils._util import PathLike, map_plain
from xutils.backend import Holder, Placeholder, adapter_for
from xutils.serialization.format import CheckpointError
from xutils.serialization.location import locate
from xutils.serialization.tree.copies import copy_state
from xutils.serialization.tree.decoding import decode, decode_tree
from xutils.serialization.tree.encoding import Draft
from xutils.serialization.tree.files import reading_own
from xutils.serialization.tree.restoring import restore
from xutils.serialization.tree.structure import filled, holder_of, is_array, plain

Init = TypeVar("Init", bound=Callable[..., None])
Model = TypeVar("Model")

logger = logging.getLogger("xutils.serialization")


def capture_init(init: Init) -> Init:
    """Keep a constructor's `(args, kwargs)` on the model, in `_init_args_kwargs`.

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
        if "_init_args_kwargs" not in vars(self):  # else a subclass is calling its parent
            # Lists and dicts are copied, because constructors change them.
            arguments = map_plain(lambda value: value, (args, kwargs))
            vars(self)["_init_args_kwargs"] = adapter_for(self).init_record(*arguments)
        init(self, *args, **kwargs)

    vars(capturing)["_captures_init"] = True
    return cast(Init, capturing)


def serialize_model(model: Any) -> dict[str, Any]:
    """Describe a model, for `deserialize_model`.

    Args:
        model: A model whose `__init__` has `capture_init`.

    Returns:
        A dict of its `class`, its `args` and `kwargs`, and a host copy of its `state`.
    """
    cls, args, kwargs = _constructor_call(model)
    return {"class": cls, "args": args, "kwargs": kwargs, "state": copy_state(model)}


def deserialize_model(package: Mapping[str, Any], strict: bool = False) -> Any:
    """Build a model, and load its state.

    Args:
        package: What `serialize_model` gave.
        strict: Whether to pass on keyword arguments that the class no longer takes, which are else
            dropped with a warning.

    Returns:
        The model.
    """
    cls = package["class"]
    args, kwargs = map_plain(_fresh, (package["args"], dict(package["kwargs"])))
    model = cls(*args, **(kwargs if strict else _accepted(cls, kwargs)))
    return restore(plain(package["state"]), model, "the package's state", dtypes="cast")


@contextmanager
def swap_state(model: Any, state: Any) -> Iterator[None]:
    """Give a model another state for the length of a `with` block, however that ends.

    Args:
        model: A torch or NNX module, or an object with `state_dict`.
        state: The state to use meanwhile.

    Returns:
        A context manager.
    """
    holder = _holder(model)
    original = copy_state(model) if holder.overwrites else holder.state()
    restore(plain(state), model, "the state", dtypes="cast")
    try:
        yield
    finally:
        if holder.fixed:
            holder.load(original)
        else:
            restore(plain(original), model, "the original state")


def save_model(path: PathLike, model: Any) -> None:
    """Write a model's state and its constructor's arguments, for `load_model`.

    Args:
        path: The file, or its URL.
        model: A model whose `__init__` has `capture_init`.
    """
    cls, args, kwargs = _constructor_call(model)
    names = _positional_names(cls)
    draft = Draft(locate(path))
    draft.add("tree", model)
    draft.add("class", {"module": cls.__module__, "name": cls.__qualname__})
    # Positional arguments go under their names, so that an error can name them.
    positional = {names[i] if i < len(names) else i: value for i, value in enumerate(args)}
    draft.add("init", {"args": positional, "kwargs": kwargs}, exact=True)
    draft.write()


@overload
def load_model(path: PathLike, cls: type[Model], **overrides: Any) -> Model: ...
@overload
def load_model(path: PathLike, cls: None = None, **overrides: Any) -> Any: ...
def load_model(path: PathLike, cls: type | None = None, **overrides: Any) -> Any:
    """Build the model that `save_model` wrote.

    Args:
        path: The file, or its URL.
        cls: Its class. By default that of the saved name, which the program must have defined.
        **overrides: Arguments in place of the saved ones.

    Returns:
        The model, with its saved state.
    """
    with reading_own(locate(path)) as reader:
        if "init" not in reader.fields:
            raise CheckpointError(
                f"cannot load {path}: save_model did not write it; "
                "build the model, and call load(path, like=model)"
            )
        with reader.parsing():
            named, call = decode(reader, "class"), decode(reader, "init")
            module, name = str(named["module"]), str(named["name"])
            positional, keywords = dict(call["args"]), dict(call["kwargs"])
        cls = cls or _find_class(module, name, path)
        args, kwargs = _arguments(cls, *restore((positional, keywords), None, path))
        for index, parameter in enumerate(_positional_names(cls)[: len(args)]):
            args[index] = overrides.pop(parameter, args[index])
        model = cls(*args, **_accepted(cls, kwargs) | overrides)
        return restore(decode_tree(reader), model, path, dtypes="keep")


def _holder(model: Any) -> Holder:
    if holder := holder_of(model):
        return holder
    raise TypeError(
        "expected a torch or NNX module, or an object with state_dict and load_state_dict, got "
        f"{type(model).__name__}; Linen variables and Equinox models are trees, for save, load "
        "and copy_state"
    )


def _constructor_call(model: Any) -> tuple[type, tuple[Any, ...], dict[str, Any]]:
    model = _holder(model).unwrapped()
    cls = type(model)
    # A parent's arguments would not build the subclass.
    if not _captures_init(cls):
        raise TypeError(
            f"decorate {cls.__name__}.__init__ with capture_init, to keep its arguments"
        )
    args, kwargs = map_plain(lambda value: value, tuple(vars(model)["_init_args_kwargs"]))
    return cls, args, kwargs


def _captures_init(cls: Any) -> bool:
    return hasattr(cls.__init__, "_captures_init")


def _fresh(argument: Any) -> Any:
    """An argument for a new model, whose loading must not reach the old model's weights."""
    if isinstance(argument, Placeholder):
        return filled(argument)
    return copy.deepcopy(argument) if holder_of(argument) or is_array(argument) else argument


def _parameters(cls: Any) -> list[inspect.Parameter]:
    # The signature of an NNX class is that of its metaclass.
    return list(inspect.signature(cls.__init__).parameters.values())[1:]


def _positional_names(cls: type) -> list[str]:
    return [p.name for p in _parameters(cls) if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _keyword_names(cls: type) -> set[str]:
    return {p.name for p in _parameters(cls) if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _arguments(
    cls: type, positional: dict[Any, Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The saved call, with positional arguments by name if the class has since moved them."""
    present = dict(enumerate(_positional_names(cls)))
    keywords = _keyword_names(cls)
    if any(name in keywords and present.get(i) != name for i, name in enumerate(positional)):
        return [], positional | kwargs
    return list(positional.values()), kwargs


def _accepted(cls: type, kwargs: dict[str, Any]) -> dict[str, Any]:
    if any(p.kind is p.VAR_KEYWORD for p in _parameters(cls)):
        return kwargs
    names = _keyword_names(cls)
    for name in kwargs:
        if name not in names:
            logger.warning("%s no longer takes the argument %r: dropping it", cls.__name__, name)
    return {name: value for name, value in kwargs.items() if name in names}


def _find_class(module: str, name: str, path: PathLike) -> type:
    """The decorated class of that name among those that exist. Nothing is imported."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        unseen = [child for child in subclasses if id(child) not in seen]
        seen.update(map(id, unseen))
        classes += unseen
    # Of several definitions, as in a notebook, the last one stands.
    found = {c.__module__: c for c in classes if c.__qualname__ == name and _captures_init(c)}
    if module in found:
        return found[module]
    # A script's classes are in `__main__` while it runs, and elsewhere once it is imported.
    if len(found) == 1 and "__main__" in (module, *found):
        return next(iter(found.values()))
    raise CheckpointError(
        f"cannot load {path}: no class {module}.{name} with capture_init has been defined; "
        "import its module first, or pass the class as cls"
    )
