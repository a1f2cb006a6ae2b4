"""What every metric stands on: the protocol, and the one path from a batch to a state."""

from xutils._engine.batch import Batch, Ragged, Weighted, negated
from xutils._engine.buckets import CHECKSUM, POSITIONS, ROWS, Buckets
from xutils._engine.checks import (
    TINY,
    Shape,
    alike,
    as_arrays,
    as_float,
    as_floats,
    float_pair,
    in_one_dtype,
    metric_function,
    paired,
    same_shape,
    shaped_like,
    spoiled,
    zero_padded,
)
from xutils._engine.collection import (
    Collection,
    batch_length,
    batch_rows,
    given_to,
    is_list_of_values,
    is_one_sample,
    listed_rows,
    row_counts,
)
from xutils._engine.compensated_sum import difference
from xutils._engine.description import ONLY_COMPUTES, READ_AS, describe
from xutils._engine.encoders import (
    Hashed,
    IdEncoder,
    IfNumbers,
    IfTokens,
    Indexed,
    InPairs,
    number_in,
    reads_as_another_place,
)
from xutils._engine.hashing import hash_text
from xutils._engine.inputs import Inputs, inputs_of, is_numeric, parameters_of, to_backend, to_host
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.covariance import Covariance, Gaussian
from xutils._engine.kinds.ids import Ids, ids_in
from xutils._engine.kinds.moments import Moments, Spread
from xutils._engine.kinds.recent import Recent
from xutils._engine.kinds.samples import Samples, Vectors
from xutils._engine.kinds.totals import (
    Counts,
    Entries,
    Max,
    Mean,
    Min,
    SparseCounts,
    Sum,
    UnitWeight,
)
from xutils._engine.kinds.votes import SLICE_SIZES, Ambiguity, only_clear
from xutils._engine.metric import Metric
from xutils._engine.narrowing import USE_FLOAT64
from xutils._engine.plan import Plan, for_each, not_a_weight, plan_of
from xutils._engine.registry import (
    built_in,
    create,
    create_with,
    name_in,
    options_in,
    register,
    registered,
)
from xutils._engine.resampling import Resampling
from xutils._engine.sample_mean import SampleMean, by_suffix, fields_by_key, result_by_key
from xutils._engine.schema import ByMetric, Fields
from xutils._engine.sharing import shared
from xutils._engine.specs import InputSpec, WrapperSpec
from xutils._engine.stage import StepOutput, gathered_on_host
from xutils._engine.strings import Kept, StringReader, Strings, as_strings, check_column_order
from xutils._engine.syncing import (
    ByReplicas,
    counts_here,
    merge_each,
    replicas_of,
    sync,
    sync_saved,
)

__all__ = [
    "CHECKSUM",
    "ONLY_COMPUTES",
    "POSITIONS",
    "READ_AS",
    "ROWS",
    "SLICE_SIZES",
    "TINY",
    "USE_FLOAT64",
    "Ambiguity",
    "Batch",
    "Buckets",
    "ByMetric",
    "ByReplicas",
    "Collection",
    "Counts",
    "Covariance",
    "Entries",
    "Fields",
    "Gaussian",
    "Hashed",
    "IdEncoder",
    "Ids",
    "IfNumbers",
    "IfTokens",
    "InPairs",
    "Indexed",
    "InputSpec",
    "Inputs",
    "Kept",
    "Kind",
    "Max",
    "Mean",
    "Metric",
    "Min",
    "Moments",
    "Plan",
    "Ragged",
    "Recent",
    "Resampling",
    "SampleMean",
    "Samples",
    "Shape",
    "SparseCounts",
    "Spread",
    "StepOutput",
    "StringReader",
    "Strings",
    "Sum",
    "UnitWeight",
    "Vectors",
    "Weighted",
    "WrapperSpec",
    "alike",
    "as_arrays",
    "as_float",
    "as_floats",
    "as_strings",
    "batch_length",
    "batch_rows",
    "built_in",
    "by_suffix",
    "check_column_order",
    "counts_here",
    "create",
    "create_with",
    "describe",
    "difference",
    "fields_by_key",
    "float_pair",
    "for_each",
    "gathered_on_host",
    "given_to",
    "hash_text",
    "ids_in",
    "in_one_dtype",
    "inputs_of",
    "is_list_of_values",
    "is_numeric",
    "is_one_sample",
    "listed_rows",
    "merge_each",
    "metric_function",
    "name_in",
    "negated",
    "not_a_weight",
    "number_in",
    "only_clear",
    "options_in",
    "paired",
    "parameters_of",
    "plan_of",
    "reads_as_another_place",
    "register",
    "registered",
    "replicas_of",
    "result_by_key",
    "row_counts",
    "same_shape",
    "shaped_like",
    "shared",
    "spoiled",
    "sync",
    "sync_saved",
    "to_backend",
    "to_host",
    "zero_padded",
]
