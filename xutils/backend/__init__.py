"""What a framework must provide, the portable defaults, and how a backend is found."""

# mypy: implicit-reexport

from xutils.backend.arrays import (
    Array,
    Arrays,
    DTypeKind,
    has_masked_values,
    in_numpy,
    numeric_array,
    reject_masked_values,
    with_ndim,
)
from xutils.backend.calls import call_model, with_keyword_fallback
from xutils.backend.collectives import Buffer, Collectives, Launch, Reduction
from xutils.backend.compiler import Compiler, Function, cached_by_key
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
from xutils.backend.modes import Undo, shared_mode_switch
from xutils.backend.networks import PIXELS_ON_DEVICE, PIXELS_ON_HOST, Loader, Networks
from xutils.backend.random import Random
from xutils.backend.running import Call, OnHost, Runner, Tap
from xutils.backend.settings import (
    Settings,
    crop_of,
    epsilon_settings,
    extents,
    format_per_axis,
    per_axis,
    pool_settings,
    transposed_settings,
    window_settings,
)
from xutils.backend.sharded import with_any_sharding
from xutils.backend.shards import Shards
from xutils.backend.storage import (
    ArraySpec,
    Composite,
    Holder,
    Node,
    ObjectStorage,
    Placeholder,
    StateDictHolder,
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
