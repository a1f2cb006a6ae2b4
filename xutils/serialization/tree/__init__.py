"""Saving a tree or a model to one file, and loading it back."""

# mypy: implicit-reexport

from xutils.serialization.tree.copies import copy_state
from xutils.serialization.tree.decoding import StoredArray, decode, decode_tree, lazy_tree
from xutils.serialization.tree.encoding import Draft
from xutils.serialization.tree.files import load, save
from xutils.serialization.tree.layers import layers_field, recorded_layers
from xutils.serialization.tree.models import (
    capture_init,
    deserialize_model,
    load_model,
    save_model,
    serialize_model,
    swap_state,
)
from xutils.serialization.tree.restoring import materialize, restore, sharded_requests
from xutils.serialization.tree.structure import (
    CONTAINERS,
    AccessorHolder,
    holder_of,
    is_array,
    load_in_place,
    model_and_variables,
    node_of,
    storage_of,
    to_plain,
)
