"""Finding the modules that a function or a callable object may call, without running it."""

import dis
import functools
import gc
import os
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, f"{Path(__file__).parents[1]}{os.sep}")
_CACHED_FUNCTION = type(functools.cache(abs))
_MAX_CONTAINER_LENGTH = 1000  # a longer container holds data, not models
# Python uses these attributes although the code does not name them.
_IMPLICIT = ("__call__", "__wrapped__", "__getattr__", "__getitem__", "__iter__", "__enter__")


class ModuleSearch:
    """Follows closures, globals, partial arguments, containers and attributes.

    An attribute is followed only if the code reached so far uses its name. So the search does not
    find a second model that an object merely holds, and that another thread may be training.

    Args:
        code_in: For each class of modules, a function that gives the plain callables in one.
    """

    def __init__(self, code_in: Mapping[type, Callable[[Any], Iterable[Any]]]) -> None:
        self.modules: list[Any] = []
        """The modules found, in the same order in every process."""
        self.names = set(_IMPLICIT)
        """The attribute names, keywords and string constants in the code reached so far."""
        self._code_in, self._module_types = code_in, tuple(code_in)
        self._seen: dict[int, Any] = {}
        self._queue: deque[Any] = deque()
        self._pending_by_name: dict[str, list[Any]] = defaultdict(list)

    def add(self, value: Any) -> None:
        """Search `value`, which may itself be a module."""
        self._queue.append(value)
        while self._queue:
            value = self._queue.popleft()
            if type(value) is str:
                self._add_names([value])  # the string may be passed to getattr
            elif type(value) not in (int, float, bool) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def add_inside(self, value: Any) -> None:
        """Search `value`, but if it is a module, only the plain callables in it."""
        for part in self._callables_in(value) if self._is_module(value) else [value]:
            self.add(part)

    def _is_module(self, value: Any) -> bool:
        return issubclass(type(value), self._module_types)  # isinstance may run a proxy's code

    def _callables_in(self, module: Any) -> list[Any]:
        owners = [kind for kind in self._module_types if isinstance(module, kind)]
        return list(self._code_in[owners[0]](module))

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if self._is_module(value):
            self.modules.append(value)
            self._queue += self._callables_in(value)
        elif kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ModuleType):
            namespace = _own_attributes(value)
            self._follow_named(self._searchable(namespace, namespace.get("__file__")).items())
        elif issubclass(kind, type):
            if value.__module__ != "builtins":
                self._queue += value.__bases__
                self._follow_named(list(vars(value).items()))
        elif not hasattr(kind, "__dlpack__"):  # an array holds no module
            self._queue += [kind, *_contents(value)]
            self._follow_named([*_own_attributes(value).items(), *_slots(value)])

    def _visit_function(self, function: FunctionType) -> None:
        global_names, other_names = _names_in(function.__code__)
        self._add_names(other_names)
        scope = function.__globals__
        read = {name: scope[name] for name in global_names if name in scope}
        # A Python module that is imported inside the function is listed in `other_names`.
        read |= {name: sys.modules[name] for name in other_names if name in sys.modules}
        self._queue += self._searchable(read, function.__code__.co_filename).values()
        self._queue += [*(function.__defaults__ or ()), function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                self._queue.append(cell.cell_contents)
        self._follow_named(_own_attributes(function).items())

    def _searchable(self, namespace: dict[str, Any], file: str | None) -> dict[str, Any]:
        """Keep only the modules among an installed library's globals, to bound the search."""
        if file and not _is_installed(file):
            return namespace
        return {name: value for name, value in namespace.items() if self._is_module(value)}

    def _follow_named(self, attributes: Iterable[tuple[str, Any]]) -> None:
        for name, value in attributes:
            (self._queue if name in self.names else self._pending_by_name[name]).append(value)

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            self.names.add(name)
            self._queue += self._pending_by_name.pop(name, ())


def _contents(value: Any) -> list[Any]:
    """The objects that a container or a function wrapper holds."""
    kind = type(value)
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if issubclass(kind, (functools.partial, functools.partialmethod)):
        return [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget]
    if kind is functools.cached_property:
        return [value.func]
    if kind is _CACHED_FUNCTION:
        return gc.get_referents(value)  # its cache has no public name
    container: Any
    for container in (dict, list, tuple, deque, set, frozenset):
        if issubclass(kind, container) and container.__len__(value) <= _MAX_CONTAINER_LENGTH:
            return list(dict.values(value) if container is dict else container.__iter__(value))
    return []


def _slots(value: Any) -> Iterator[tuple[str, Any]]:
    for owner in type(value).__mro__:
        for name, slot in vars(owner).items() if "__slots__" in vars(owner) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # the slot is unset
                    yield name, slot.__get__(value)


def _own_attributes(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global names that `code` and its nested functions read, and all their other names."""
    global_names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    others = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_globals, inner_others = _names_in(constant)
            global_names += inner_globals
            others += inner_others
        else:
            parts = constant if isinstance(constant, tuple) else [constant]
            others += [part for part in parts if isinstance(part, str)]
    return tuple(global_names), tuple(others)


def _is_installed(file: str) -> bool:
    is_package = any(folder in file for folder in ("site-packages", "dist-packages"))
    return is_package or file.startswith((*_LIBRARIES, "<frozen"))
