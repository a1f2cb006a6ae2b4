"""What a framework must provide, the portable defaults, and how a backend is found."""

from xutils.backend import settings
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
from xutils.backend.evaluating import eval_mode
from xutils.backend.kernels import (
    Kernels,
    Parts,
    band_of,
    best_matching,
    rows_in_cache,
    shifted_sum,
)
from xutils.backend.layers import CONVOLUTIONS, MAPS, UNSEEN, Layer, Role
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
)
from xutils.backend.models import ModelAdapter, Parameter, SplitModel, named_arrays
from xutils.backend.modes import Undo, switched
from xutils.backend.random import Random
from xutils.backend.running import Call, OnHost, Runner, Tap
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
from xutils.backend.weights import (
    TreeWeights,
    Weights,
    dotted,
    leaf_of,
    path_of,
    without_collections,
)

__all__ = [
    "CONVOLUTIONS",
    "MAPS",
    "NAMES",
    "SGD",
    "UNSEEN",
    "Adam",
    "AdamW",
    "Array",
    "ArraySpec",
    "Arrays",
    "Backend",
    "Buffer",
    "Call",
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
    "OnHost",
    "Parameter",
    "Parts",
    "Placeholder",
    "Random",
    "Reduction",
    "Role",
    "Runner",
    "Shards",
    "SplitModel",
    "Storage",
    "Tap",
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
    "band_of",
    "best_matching",
    "called",
    "dotted",
    "eval_mode",
    "first_with_key",
    "hides_values",
    "host",
    "however_sharded",
    "imported_adapters",
    "imported_backends",
    "in_numpy",
    "is_compiling",
    "is_tracing",
    "leaf_of",
    "named_arrays",
    "of_numbers",
    "path_of",
    "refuse_hidden_values",
    "rows_in_cache",
    "settings",
    "shifted_sum",
    "switched",
    "to_numpy",
    "whole_or_by_name",
    "with_ndim",
    "without_collections",
]
