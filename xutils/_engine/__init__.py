"""The `Metric` protocol, the kinds of state, and the code that turns a batch into a state."""

# mypy: implicit-reexport

from xutils._engine.batch import (
    Batch,
    Extent,
    Ragged,
    Weighted,
    cast_votes,
    negated,
    reweighted,
    shared,
)
from xutils._engine.checks import (
    TINY,
    Shape,
    as_arrays,
    as_float,
    as_floats,
    check_result_bounds,
    float_pair,
    has_row_mask,
    in_one_dtype,
    metric_function,
    nan_where,
    paired,
    same_shape,
    shaped_like,
    shapes_match,
    zero_padded,
)
from xutils._engine.collection import Collection
from xutils._engine.compensated_sum import difference, full, low_bits, narrow, total, widen
from xutils._engine.conversion import is_numeric, to_backend, to_host
from xutils._engine.description import READ_AS, RESULT_ONLY, describe
from xutils._engine.encoder import Encoder
from xutils._engine.inputs import Inputs, Source, inputs_of, parameters_of
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.covariance import Covariance, Gaussian
from xutils._engine.kinds.moments import Moments, Spread
from xutils._engine.kinds.samples import Collected, Columns, Samples, Vectors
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
from xutils._engine.measuring import is_invalid_weight, measure
from xutils._engine.metric import Metric
from xutils._engine.narrowing import USE_FLOAT64
from xutils._engine.padding import Table, values_and_mask
from xutils._engine.pipeline import Pipeline, is_list_of_values, row_counts
from xutils._engine.plan import Plan, different_keys, for_each, plan_of
from xutils._engine.reducing import Measured, delta_of, reduce_batch
from xutils._engine.registry import (
    built_in,
    create,
    create_with,
    parse_metric_name,
    parse_metric_options,
    register,
    registered,
)
from xutils._engine.sample_mean import SampleMean, by_suffix, fields_by_key, result_by_key
from xutils._engine.schema import ByMetric, Fields, Schema
from xutils._engine.specs import InputSpec, WrapperSpec
from xutils._engine.stage import Stage, StepOutput
from xutils._engine.strings import MaskOf, StringReader, Strings, as_strings, check_column_order
from xutils._engine.syncing import (
    ByReplicas,
    is_first_replica,
    merge_each,
    replicas_of,
    sync,
    sync_saved,
)
from xutils._engine.weighting import Weighting
