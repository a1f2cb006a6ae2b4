"""What every metric stands on: the protocol, and the one path from a batch to a state."""

from xutils._engine.batch import Batch, Ragged, Weighted, negated
from xutils._engine.buckets import CHECKSUM, POSITIONS, ROWS, Buckets
from xutils._engine.checks import (
    TINY,
    Shape,
    as_arrays,
    as_float,
    as_floats,
    float_pair,
    in_one_dtype,
    metric_function,
    nan_where,
    paired,
    same_shape,
    shaped_like,
    shapes_match,
    zero_padded,
)
from xutils._engine.collection import (
    Collection,
    batch_length,
    batch_rows,
    is_list_of_values,
    is_one_sample,
    list_lengths,
    row_counts,
    validate_arguments,
)
from xutils._engine.compensated_sum import difference
from xutils._engine.description import READ_AS, RESULT_ONLY, describe
from xutils._engine.encoders import (
    ComplexAsPairs,
    HashEncoder,
    IdEncoder,
    NameEncoder,
    OptionalNumbers,
    OptionalTokens,
    looks_like_other_index,
    parse_integer,
)
from xutils._engine.hashing import hash_text
from xutils._engine.inputs import Inputs, inputs_of, is_numeric, parameters_of, to_backend, to_host
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.covariance import Covariance, Gaussian
from xutils._engine.kinds.ids import Ids, decode_ids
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
from xutils._engine.kinds.votes import SLICE_SIZES, Ambiguity, drop_ambiguous_votes
from xutils._engine.metric import Metric
from xutils._engine.narrowing import USE_FLOAT64
from xutils._engine.plan import Plan, for_each, is_invalid_weight, plan_of
from xutils._engine.registry import (
    built_in,
    create,
    create_with,
    parse_metric_name,
    parse_metric_options,
    register,
    registered,
)
from xutils._engine.resampling import Resampling
from xutils._engine.sample_mean import SampleMean, by_suffix, fields_by_key, result_by_key
from xutils._engine.schema import ByMetric, Fields
from xutils._engine.sharing import shared
from xutils._engine.specs import InputSpec, WrapperSpec
from xutils._engine.stage import StepOutput, accumulate_on_host
from xutils._engine.strings import MaskOf, StringReader, Strings, as_strings, check_column_order
from xutils._engine.syncing import (
    ByReplicas,
    is_first_replica,
    merge_each,
    replicas_of,
    sync,
    sync_saved,
)

__all__ = [
    "CHECKSUM",
    "POSITIONS",
    "READ_AS",
    "RESULT_ONLY",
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
    "ComplexAsPairs",
    "Counts",
    "Covariance",
    "Entries",
    "Fields",
    "Gaussian",
    "HashEncoder",
    "IdEncoder",
    "Ids",
    "InputSpec",
    "Inputs",
    "Kind",
    "MaskOf",
    "Max",
    "Mean",
    "Metric",
    "Min",
    "Moments",
    "NameEncoder",
    "OptionalNumbers",
    "OptionalTokens",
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
    "accumulate_on_host",
    "as_arrays",
    "as_float",
    "as_floats",
    "as_strings",
    "batch_length",
    "batch_rows",
    "built_in",
    "by_suffix",
    "check_column_order",
    "create",
    "create_with",
    "decode_ids",
    "describe",
    "difference",
    "drop_ambiguous_votes",
    "fields_by_key",
    "float_pair",
    "for_each",
    "hash_text",
    "in_one_dtype",
    "inputs_of",
    "is_first_replica",
    "is_invalid_weight",
    "is_list_of_values",
    "is_numeric",
    "is_one_sample",
    "list_lengths",
    "looks_like_other_index",
    "merge_each",
    "metric_function",
    "nan_where",
    "negated",
    "paired",
    "parameters_of",
    "parse_integer",
    "parse_metric_name",
    "parse_metric_options",
    "plan_of",
    "register",
    "registered",
    "replicas_of",
    "result_by_key",
    "row_counts",
    "same_shape",
    "shaped_like",
    "shapes_match",
    "shared",
    "sync",
    "sync_saved",
    "to_backend",
    "to_host",
    "validate_arguments",
    "zero_padded",
]
