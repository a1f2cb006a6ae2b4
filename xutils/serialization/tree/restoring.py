"""Restoring a saved tree into a template. Nothing changes until all of it is read and fits."""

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
    migrate_state,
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
from xutils.serialization.tree.decoding import StoredArray
from xutils.serialization.tree.structure import (
    CONTAINERS,
    SCALARS,
    AccessorHolder,
    assemble_composite,
    format_path,
    holder_of,
    is_array,
    node_of,
    plain_key,
    resolve_placeholder,
    storage_of,
)

_MAX_LISTED = 20  # entries for each kind of mismatch, in an error message

DTypes = Literal["match", "cast", "keep"]
"""What to do if a saved dtype differs from the template's: raise, cast, or keep it."""


def restore(
    saved: Any,
    template: Any,
    source: object,
    dtypes: DTypes = "match",
    stage: Callable[[], AbstractContextManager[Any]] = nullcontext,
    holders: Mapping[KeyPath, Holder] | None = None,
) -> Any:
    """Return `saved` with the structure of `template`, whose objects are loaded in place.

    The arrays in `saved` are `StoredArray` or in memory. `source` names the tree in errors. Each
    phase runs inside `stage()`, which raises if that phase fails on another process. `holders` maps
    paths in the template to holders that load those values in place, instead of replacing them.
    """
    restorer = _Restorer(dtypes)
    restorer.holders.update(holders or {})
    with stage():
        result = restorer.fit_all(saved, template, source)
    # RNGs load last, because other parts, such as a data loader, may draw from them on loading.
    restorer.loads.sort(key=lambda load: isinstance(load[1], AccessorHolder))
    with ExitStack() as undo:
        # Objects whose load can still fail go first, and are rolled back if one of them does.
        for fixed in (False, True):
            with stage():
                for keys, holder, state in restorer.loads:
                    if holder.fixed == fixed:
                        _load(holder, state, undo, f"{source} does not fit {format_path(keys)}")
        undo.pop_all()
    return result


def _load(holder: Holder, state: Any, undo: ExitStack, message: str) -> None:
    if not holder.fixed:
        undo.callback(holder.load, copy.deepcopy(holder.state()))
    try:
        holder.load(state)
    except Exception as error:
        raise CheckpointError(f"{message}: {type(error).__name__}: {error}") from error


def sharded_requests(saved: Any, template: Any, source: object) -> dict[StoredArray, Array]:
    """Map each sharded array that `restore` will need to the template array for its layout."""
    dry_run = _Restorer("match", requests={})
    dry_run.fit_all(saved, template, source)
    return dry_run.requests or {}


def materialize(saved: Any, backend: Backend | None, like: Array = None) -> Any:
    """Read the arrays of `saved` onto `backend`. The default is NumPy, except for JAX's keys."""
    restorer = _Restorer("keep")

    def loaded(value: Any) -> Any:
        if isinstance(value, StoredArray):
            default = _saved_backend(value) if "key" in value.spec.traits else Backend("numpy")
            return restorer.place(value, backend or default, value.spec, like, tie=None)
        if isinstance(value, Composite):
            return assemble_composite(value.kind, map_plain(loaded, value.content))
        return resolve_placeholder(value) if isinstance(value, Placeholder) else value

    return map_plain(loaded, saved)


class _Restorer:
    """One traversal of a saved tree alongside its template.

    Where the traversal is `strict`, keys and shapes must agree. Elsewhere the saved value is taken
    as it is, and the template only suggests devices and container types. With `requests`, it is a
    dry run that reads nothing, and records where the sharded arrays go.
    """

    def __init__(self, dtypes: DTypes, requests: dict[StoredArray, Array] | None = None) -> None:
        self.dtypes, self.requests = dtypes, requests
        self.mismatches: dict[str, list[str]] = {}
        self.loads: list[tuple[KeyPath, Holder, Any]] = []
        self.holders: dict[KeyPath, Holder] = {}
        self._on_host = False  # arrays that are copied into place need no device memory
        self._placed: dict[object, tuple[Array, Any]] = {}

    @property
    def _builds(self) -> bool:
        return not self.mismatches and self.requests is None

    def fit_all(self, saved: Any, template: Any, source: object) -> Any:
        result = self.fit(saved, template, (), strict=_has_content(template))
        if self.mismatches:
            lines = [f"  {kind}: {_listing(found)}" for kind, found in self.mismatches.items()]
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
        if isinstance(saved, StoredArray) or is_array(saved):
            return self._fit_array(saved, template, keys, strict)
        if type(saved) in CONTAINERS:
            return self._fit_container(saved, template, keys, strict)
        if strict and not (_is_number(template) and _is_number(saved)):
            self._note_type_mismatch(saved, template, keys)
        return resolve_placeholder(saved) if isinstance(saved, Placeholder) else saved

    def _rebuilt(self, node: Node, content: Any, keys: KeyPath) -> Any:
        try:
            return node.rebuild(content)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            self._note("refused", keys, str(error))  # for example, an enum has lost a member
            return content

    def _fit_composite(self, saved: Composite, template: Any, keys: KeyPath, strict: bool) -> Any:
        node = node_of(template)
        if node is None or node.kind != saved.kind:
            if strict:
                self._note_type_mismatch(saved, template, keys)
            content = self.fit(saved.content, None, keys, strict=False)
            return assemble_composite(saved.kind, content) if self._builds else None
        content = self.fit(saved.content, node.content, keys, strict and node.spec is None)
        value = self._rebuilt(node, content, keys) if self._builds else None
        if strict and node.spec and self._builds:
            self._agreed_spec(storage_of(value).spec(value), node.spec, keys)
        return value

    def _fit_container(self, saved: Any, template: Any, keys: KeyPath, strict: bool) -> Any:
        alike = type(template) in CONTAINERS and (type(saved) is dict) == (type(template) is dict)
        if strict and not alike:
            self._note_type_mismatch(saved, template, keys)
            return template
        if not alike or (len(saved) != len(template) and _is_log(template)):
            template, strict = type(saved)(), False
        wanted = dict(children(template) or ())
        if type(saved) is dict:  # it may be a metric's state from an earlier release
            saved = migrate_state(saved, wanted, lambda name: _initial_like(name, wanted[name]))
        own_keys = {plain_key(key): key for key in wanted}
        found = {own_keys.get(key, key): item for key, item in children(saved) or ()}
        if strict:
            for kind, tree, other in (("missing", wanted, found), ("extra", found, wanted)):
                for key in tree:
                    if key not in other:
                        self._note(kind, (*keys, key))
        fitted = {}
        for key, item in found.items():
            like = wanted.get(key)
            fitted[key] = self.fit(item, like, (*keys, key), strict and _is_structured(like))
        if type(saved) is dict:
            return fitted
        return (type(template) if strict else type(saved))(fitted.values())

    def _fit_array(self, saved: Any, template: Any, keys: KeyPath, strict: bool) -> Any:
        spec = saved.spec if isinstance(saved, StoredArray) else storage_of(saved).spec(saved)
        if strict and is_array(template):
            spec = self._agreed_spec(spec, storage_of(template).spec(template), keys)
        elif strict:
            self._note_type_mismatch(saved, template, keys)
        if self.mismatches:
            return None
        if not is_array(template):
            return self.place(saved, _saved_backend(saved), spec, None, None)
        backend = backend_for(template)
        return self.place(saved, backend, spec, template, backend.storage.identity(template))

    def _agreed_spec(self, saved: ArraySpec, wanted: ArraySpec, keys: KeyPath) -> ArraySpec:
        # A PRNG key and its raw data are interchangeable, so the template decides which to give.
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
        """Return `saved` as an array of `backend`. Calls with the same `tie` share one array."""
        if self.requests is not None:
            if isinstance(saved, StoredArray) and saved.is_sharded:
                self.requests.setdefault(saved, like if backend.name == saved.backend else None)
            return None
        identity = saved if isinstance(saved, StoredArray) else storage_of(saved).identity(saved)
        key = (identity, backend.name, tie, self._on_host)
        if key not in self._placed:
            values = _values(saved, backend, spec)
            on_host = self._on_host and not backend.shards.is_split(like)
            array = backend.storage.place(values, spec.traits, None if on_host else like)
            self._placed[key] = array, like  # keep `like` alive, so that its identity is not reused
        return self._placed[key][0]

    def _note_type_mismatch(self, saved: Any, template: Any, keys: KeyPath) -> None:
        self._note("misshapen", keys, f"saved as {_kind(saved)}, wanted as {_kind(template)}")

    def _note(self, kind: str, keys: KeyPath, detail: str = "") -> None:
        entry = f"{format_path(keys)} ({detail})" if detail else format_path(keys)
        self.mismatches.setdefault(kind, []).append(entry)


def _initial_like(name: str, field: Array) -> Array:
    spec = storage_of(field).spec(field)
    return initial_value(name, spec.shape).astype(spec.dtype)


def _values(saved: Any, backend: Backend, spec: ArraySpec) -> Array:
    """Copy `saved` to the host, with the dtype of `spec`, in a form that `backend` can place."""
    if isinstance(saved, StoredArray):
        return saved.take() if saved.loaded else saved.read().astype(spec.dtype, copy=False)
    storage = storage_of(saved)
    if storage is backend.storage and storage.spec(saved) == spec:
        return storage.host_copy(saved)
    return np.array(storage.read(saved), dtype=spec.dtype)


def _saved_backend(saved: Any) -> Backend:
    """Return the array's original backend if imported, else NumPy. A file never causes imports."""
    home = Backend(saved.backend) if isinstance(saved, StoredArray) else backend_for(saved)
    return home if home in imported_backends() else Backend("numpy")


def _is_structured(template: Any) -> bool:
    """Whether `template` holds arrays or objects. Plain values can be replaced by anything."""
    if type(template) in CONTAINERS:
        return any(map(_is_structured, tree_leaves(template, is_not_plain)))
    if holder_of(template):
        return True
    if node := node_of(template):
        return (node.fixed and type(node.content) is dict) or _is_structured(node.content)
    return is_array(template) and not isinstance(template, np.generic)


def _has_content(template: Any) -> bool:
    return len(template) > 0 if type(template) in CONTAINERS else _is_structured(template)


def _is_log(template: Any) -> bool:
    """Whether `template` is a list of numbers or of reports, which grows as a run goes on."""

    def is_report(item: Any) -> bool:
        return (
            isinstance(item, Mapping)
            and any(map(_is_number, item.values()))
            and all(is_array(value) or not _is_structured(value) for value in item.values())
        )

    return type(template) is list and all(_is_number(item) or is_report(item) for item in template)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or (is_array(value) and not value.shape)


def _kind(value: Any) -> str:
    if isinstance(value, StoredArray):
        return str(value.spec)
    if isinstance(value, Composite):
        return value.kind
    if type(value) in SCALARS:
        return repr(value)[:40]
    return str(storage_of(value).spec(value)) if is_array(value) else f"a {type(value).__name__}"


def _listing(entries: list[str]) -> str:
    more = f", and {len(entries) - _MAX_LISTED} more" if len(entries) > _MAX_LISTED else ""
    return ", ".join(entries[:_MAX_LISTED]) + more
