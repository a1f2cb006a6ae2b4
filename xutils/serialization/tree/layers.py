"""Recording a model's layers in its file, so `load_weights` can convert to another library."""

import json
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from xutils._util import KeyPath, is_array
from xutils.backend import Layer, Role, dotted, imported_adapters
from xutils.serialization.format import Reader, to_json

_RECORDED = {field.name for field in fields(Layer)}
_DEFAULTS = vars(Layer(""))


def layers_in(value: Any, keys: KeyPath) -> dict[str, Layer]:
    """Return the layers of `value` by path, prefixed with `keys`. A non-model has none."""
    for adapter in () if is_array(value) else imported_adapters():
        # A layer that lacks the usual attributes of its class must not make the save fail.
        with suppress(AttributeError, TypeError, ValueError):
            if isinstance(value, adapter.module_types):
                layers = adapter.layers(value).items()
                return {dotted([*keys, path]): layer for path, layer in layers}
    return {}


def layers_field(layers: dict[str, Layer]) -> str:
    """Encode the layers that have a role as JSON. Equal layers share an entry."""
    paths: dict[str, list[str]] = {}
    for path, layer in layers.items():
        if layer.role:
            stated = {key: value for key, value in vars(layer).items() if value != _DEFAULTS[key]}
            paths.setdefault(to_json(stated), []).append(path)
    return to_json([json.loads(stated) | {"paths": each} for stated, each in paths.items()])


def recorded_layers(reader: Reader) -> dict[str, Layer]:
    """Read the recorded layers, skipping roles and keys that only a later release knows."""
    layers: dict[str, Layer] = {}
    with reader.parsing():
        for entry in json.loads(reader.fields.get("layers", "[]")):
            if entry["role"] in list(Role):
                known = {key: entry[key] for key in entry.keys() & _RECORDED}
                layer = replace(Layer(**known), role=Role(entry["role"]))
                layers |= dict.fromkeys(entry["paths"], layer)
    return layers
