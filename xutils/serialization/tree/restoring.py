"""Fitting a saved tree to a template. Nothing changes until all of it is read and fits."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from xutils._util import (
    KeyPath,
    children,
    initial_value,
    is_not_plain,
    map_plain,
    migrated,
    tree_leaves,
)
from xutils.backend import (
    Array,
    ArraySpec,
    Backend,
    Composite,
    Holder,
    Node,
    Placeholder,
    backend_for,
    imported_backends,
)
from xutils.serialization.format import CheckpointError
from xutils.serialization.tree.decoding import Sharded, Stored
from xutils.serialization.tree.structure import (
    CONTAINERS,
    SCALARS,
    Accessors,
    assembled,
    describe,
    filled,
    holder_of,
    is_array,
    node_of,
    plain_key,
    storage_of,
)

_LISTED = 20  # of each kind of misfit

DTypes = Literal["match", "cast", "keep"]
"""Where a saved dtype is not the template's: refuse it, convert it, or let it stand."""


def restore(
    saved: Any,
    template: Any,
    source: object,
    dtypes: DTypes = "match",
    stage: Callable[[], AbstractContextManager[Any]] = nullcontext,
    holders: Mapping[KeyPath, Holder] | None = None,
) -> Any:
    """`saved` in the shape of `template`, whose objects are loaded in place.

    The arrays in `saved` are `Stored` or in memory. `source` names it in errors. Each step runs in
    a `stage`, which fails if that step does on another process. `holders` load the values at
    their places in the template, which would otherwise be replaced.
    """
    fitting = _Fitting(dtypes)
    fitting.holders.update(holders or {})
    with stage():
        result = fitting.fit_all(saved, template, source)
    # Generators go after the parts that may draw from them as they load, as a data loader does.
    fitting.loads.sort(key=lambda load: isinstance(load[1], Accessors))
    with ExitStack() as undo:
        # Those that may yet refuse go first, and are put back if one does.
        for fixed in (False, True):
            with stage():
                for keys, holder, state in fitting.loads:
                    if holder.fixed == fixed:
                        _load(holder, state, undo, f"{source} does not fit {describe(keys)}")
        undo.pop_all()
    return result


def _load(holder: Holder, state: Any, undo: ExitStack, refusal: str) -> None:
    if not holder.fixed:
        undo.callback(holder.load, copy.deepcopy(holder.state()))
    try:
        holder.load(state)
    except Exception as error:
        raise CheckpointError(f"{refusal}: {type(error).__name__}: {error}") from error


def sharded_requests(saved: Any, template: Any, source: object) -> dict[Sharded, Array]:
    """The sharded arrays that `restore` will need, each with the array to lay it out like."""
    survey = _Fitting("match", requests={})
    survey.fit_all(saved, template, source)
    return survey.requests or {}


def materialize(saved: Any, backend: Backend | None, like: Array = None) -> Any:
    """`saved` with its arrays on `backend`. Without one they are NumPy's, but for JAX's keys."""
    fitting = _Fitting("keep")

    def loaded(value: Any) -> Any:
        if isinstance(value, Stored):
            default = _home_of(value) if "key" in value.spec.traits else Backend("numpy")
            return fitting.place(value, backend or default, value.spec, like, tie=None)
        if isinstance(value, Composite):
            return assembled(value.kind, map_plain(loaded, value.content))
        return filled(value) if isinstance(value, Placeholder) else value

    return map_plain(loaded, saved)


class _Fitting:
    """One walk over a saved tree beside its template.

    Where the walk is `strict`, keys and shapes must agree. Elsewhere what was saved is taken as
    it is, and the template only suggests devices and container types. With `requests`, it reads
    and builds nothing, and only notes there where the sharded arrays go.
    """

    def __init__(self, dtypes: DTypes, requests: dict[Sharded, Array] | None = None) -> None:
        self.dtypes, self.requests = dtypes, requests
        self.misfits: dict[str, list[str]] = {}
        self.loads: list[tuple[KeyPath, Holder, Any]] = []
        self.holders: dict[KeyPath, Holder] = {}
        self._on_host = False  # for what is copied into place, and so needs no room on a device
        self._placed: dict[object, tuple[Array, Any]] = {}

    @property
    def _builds(self) -> bool:
        return not self.misfits and self.requests is None

    def fit_all(self, saved: Any, template: Any, source: object) -> Any:
        result = self.fit(saved, template, (), strict=_has_content(template))
        if self.misfits:
            lines = [f"  {kind}: {_listing(found)}" for kind, found in self.misfits.items()]
            heading = f"{source} does not fit, so nothing was loaded"
            raise CheckpointError("\n".join([heading, *lines]))
        return result

    def fit(self, saved: Any, template: Any, keys: KeyPath, strict: bool) -> Any:
        if holder := self.holders.pop(keys, None) or holder_of(template):
            outer, self._on_host = self._on_host, holder.fixed and holder.overwrites
            saved = holder.renamed(saved)
            state = self.fit(saved, holder.template(saved), keys, holder.fixed)
            self._on_host = outer
            for objection in holder.objections(state) if self._builds else []:
                self._note("refused", keys, objection)
            self.loads.append((keys, holder, state))
            return template
        if isinstance(saved, Composite):
            return self._fit_composite(saved, template, keys, strict)
        if node := node_of(template):
            strict = strict or (node.fixed and type(node.content) is dict)
            content = self.fit(saved, node.content, keys, strict)
            alike = node.fixed or type(content) is type(node.content)
            return self._rebuilt(node, content, keys) if alike and self._builds else content
        if isinstance(saved, Stored) or is_array(saved):
            return self._fit_array(saved, template, keys, strict)
        if type(saved) in CONTAINERS:
            return self._fit_container(saved, template, keys, strict)
        if strict and not (_is_number(template) and _is_number(saved)):
            self._note_other_kind(saved, template, keys)
        return filled(saved) if isinstance(saved, Placeholder) else saved

    def _rebuilt(self, node: Node, content: Any, keys: KeyPath) -> Any:
        try:
            return node.rebuild(content)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            self._note("refused", keys, str(error))  # as by an enum that has lost a member
            return content

    def _fit_composite(self, saved: Composite, template: Any, keys: KeyPath, strict: bool) -> Any:
        node = node_of(template)
        if node is None or node.kind != saved.kind:
            if strict:
                self._note_other_kind(saved, template, keys)
            content = self.fit(saved.content, None, keys, strict=False)
            return assembled(saved.kind, content) if self._builds else None
        content = self.fit(saved.content, node.content, keys, strict and node.spec is None)
        value = self._rebuilt(node, content, keys) if self._builds else None
        if strict and node.spec and self._builds:
            self._agreed_spec(storage_of(value).spec(value), node.spec, keys)
        return value

    def _fit_container(self, saved: Any, template: Any, keys: KeyPath, strict: bool) -> Any:
        alike = type(template) in CONTAINERS and (type(saved) is dict) == (type(template) is dict)
        if strict and not alike:
            self._note_other_kind(saved, template, keys)
            return template
        if not alike or (len(saved) != len(template) and _is_log(template)):
            template, strict = type(saved)(), False
        wanted = dict(children(template) or ())
        if type(saved) is dict:  # it may be a metric's state from an earlier release
            saved = migrated(saved, wanted, lambda name: _initial_like(name, wanted[name]))
        own_keys = {plain_key(key): key for key in wanted}
        found = {own_keys.get(key, key): item for key, item in children(saved) or ()}
        if strict:
            for kind, tree, other in (("missing", wanted, found), ("extra", found, wanted)):
                for key in tree:
                    if key not in other:
                        self._note(kind, (*keys, key))
        fitted = {
            key: self.fit(
                item, wanted.get(key), (*keys, key), strict and _is_rigid(wanted.get(key))
            )
            for key, item in found.items()
        }
        if type(saved) is dict:
            return fitted
        return (type(template) if strict else type(saved))(fitted.values())

    def _fit_array(self, saved: Any, template: Any, keys: KeyPath, strict: bool) -> Any:
        spec = saved.spec if isinstance(saved, Stored) else storage_of(saved).spec(saved)
        if not is_array(template):
            if strict:
                self._note_other_kind(saved, template, keys)
            return None if self.misfits else self.place(saved, _home_of(saved), spec, None, None)
        backend = backend_for(template)
        if strict:
            spec = self._agreed_spec(spec, backend.storage.spec(template), keys)
        if self.misfits:
            return None
        return self.place(saved, backend, spec, template, backend.storage.identity(template))

    def _agreed_spec(self, saved: ArraySpec, wanted: ArraySpec, keys: KeyPath) -> ArraySpec:
        # A key and its bare words stand for each other, so the template says which it is.
        traits = {name: trait for name, trait in saved.traits.items() if name != "key"}
        traits |= {"key": wanted.traits["key"]} if "key" in wanted.traits else {}
        if (
            saved.shape != wanted.shape
            or (saved.dtype != wanted.dtype and self.dtypes == "match")
            or len({spec.traits["key"] for spec in (saved, wanted) if "key" in spec.traits}) > 1
        ):
            self._note("misshapen", keys, f"saved as {saved}, wanted as {wanted}")
        return replace(wanted if self.dtypes == "cast" else saved, traits=traits)

    def place(self, saved: Any, backend: Backend, spec: ArraySpec, like: Array, tie: object) -> Any:
        """`saved` as an array of `backend`. Places with the same `tie` share one array."""
        if self.requests is not None:
            if isinstance(saved, Sharded):
                self.requests.setdefault(saved, like if backend.name == saved.backend else None)
            return None
        identity = id(saved) if isinstance(saved, Stored) else storage_of(saved).identity(saved)
        key = (identity, backend.name, tie, self._on_host)
        if key not in self._placed:
            values = _values(saved, backend, spec)
            on_host = self._on_host and not backend.shards.is_split(like)
            array = backend.storage.place(values, spec.traits, None if on_host else like)
            self._placed[key] = array, like  # alive, it keeps its identity
        return self._placed[key][0]

    def _note_other_kind(self, saved: Any, template: Any, keys: KeyPath) -> None:
        self._note("misshapen", keys, f"saved as {_kind(saved)}, wanted as {_kind(template)}")

    def _note(self, kind: str, keys: KeyPath, detail: str = "") -> None:
        entry = f"{describe(keys)} ({detail})" if detail else describe(keys)
        self.misfits.setdefault(kind, []).append(entry)


def _initial_like(name: str, field: Array) -> Array:
    spec = storage_of(field).spec(field)
    return initial_value(name, spec.shape).astype(spec.dtype)


def _values(saved: Any, backend: Backend, spec: ArraySpec) -> Array:
    """A copy of `saved` on the host, with the dtype of `spec`, that `backend` can take."""
    if isinstance(saved, Sharded) and saved.loaded:
        return saved.take()
    if isinstance(saved, Stored):
        return saved.read().astype(spec.dtype, copy=False)
    storage = storage_of(saved)
    if storage is backend.storage and storage.spec(saved) == spec:
        return storage.host_copy(saved)
    return np.array(storage.read(saved), dtype=spec.dtype)


def _home_of(saved: Any) -> Backend:
    """The backend that an array came from, if this program uses it. A file imports nothing."""
    home = Backend(saved.backend) if isinstance(saved, Stored) else backend_for(saved)
    return home if home in imported_backends() else Backend("numpy")


def _is_rigid(template: Any) -> bool:
    """Whether `template` holds arrays or objects. Plain values alone make way for anything."""
    if type(template) in CONTAINERS:
        return any(map(_is_rigid, tree_leaves(template, is_not_plain)))
    if holder_of(template):
        return True
    if node := node_of(template):
        return (node.fixed and type(node.content) is dict) or _is_rigid(node.content)
    return is_array(template) and not isinstance(template, np.generic)


def _has_content(template: Any) -> bool:
    return len(template) > 0 if type(template) in CONTAINERS else _is_rigid(template)


def _is_log(template: Any) -> bool:
    """Whether `template` is a list of numbers or of reports, which grows as a run goes on."""

    def is_report(item: Any) -> bool:
        return (
            isinstance(item, Mapping)
            and any(map(_is_number, item.values()))
            and all(is_array(value) or not _is_rigid(value) for value in item.values())
        )

    return type(template) is list and all(_is_number(item) or is_report(item) for item in template)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or (is_array(value) and not value.shape)


def _kind(value: Any) -> str:
    if isinstance(value, Stored):
        return str(value.spec)
    if isinstance(value, Composite):
        return value.kind
    if type(value) in SCALARS:
        return repr(value)[:40]
    return str(storage_of(value).spec(value)) if is_array(value) else f"a {type(value).__name__}"


def _listing(entries: list[str]) -> str:
    more = f", and {len(entries) - _LISTED} more" if len(entries) > _LISTED else ""
    return ", ".join(entries[:_LISTED]) + more
