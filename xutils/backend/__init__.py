"""What a framework must provide, the portable defaults, and how a backend is found."""

from xutils.backend.arrays import (
    Array,
    Arrays,
    DTypeKind,
    hides_values,
    in_numpy,
    of_numbers,
    refuse_hidden_values,
    with_ndim,
)
from xutils.backend.calls import called, whole_or_by_name
from xutils.backend.collectives import Buffer, Collectives, Launch, Reduction
from xutils.backend.compiler import Compiler, Function, first_with_key
from xutils.backend.kernels import Kernels, Parts, rows_in_cache, shifted_sum
from xutils.backend.lookup import (
    NAMES,
    Backend,
    adapter_for,
    arrays_for,
    arrays_like,
    backend_for,
    host,
    imported_adapters,
    imported_backends,
    is_compiling,
    is_tracing,
    to_numpy,
    warn,
)
from xutils.backend.models import ModelAdapter, Parameter, SplitModel, named_arrays
from xutils.backend.modes import Undo, switched
from xutils.backend.random import Random
from xutils.backend.sharded import however_sharded
from xutils.backend.shards import Shards
from xutils.backend.storage import (
    ArraySpec,
    Composite,
    Holder,
    Node,
    ObjectStorage,
    Placeholder,
    Storage,
    Unread,
)
from xutils.backend.training import SGD, Adam, AdamW, DecayGroups, Training, UpdateRule
from xutils.backend.weights import Layer, Role, TreeWeights, Weights, dotted, without_collections

__all__ = [
    "NAMES",
    "SGD",
    "Adam",
    "AdamW",
    "Array",
    "ArraySpec",
    "Arrays",
    "Backend",
    "Buffer",
    "Collectives",
    "Compiler",
    "Composite",
    "DTypeKind",
    "DecayGroups",
    "Function",
    "Holder",
    "Kernels",
    "Launch",
    "Layer",
    "ModelAdapter",
    "Node",
    "ObjectStorage",
    "Parameter",
    "Parts",
    "Placeholder",
    "Random",
    "Reduction",
    "Role",
    "Shards",
    "SplitModel",
    "Storage",
    "Training",
    "TreeWeights",
    "Undo",
    "Unread",
    "UpdateRule",
    "Weights",
    "adapter_for",
    "arrays_for",
    "arrays_like",
    "backend_for",
    "called",
    "dotted",
    "first_with_key",
    "hides_values",
    "host",
    "however_sharded",
    "imported_adapters",
    "imported_backends",
    "in_numpy",
    "is_compiling",
    "is_tracing",
    "named_arrays",
    "of_numbers",
    "refuse_hidden_values",
    "rows_in_cache",
    "shifted_sum",
    "switched",
    "to_numpy",
    "warn",
    "whole_or_by_name",
    "with_ndim",
    "without_collections",
]
