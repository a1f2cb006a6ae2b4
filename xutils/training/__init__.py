"""The parts of a training loop, for torch and Flax."""

from xutils._util import publish
from xutils.training._counter import StepCounter
from xutils.training._counter import period_ends as period_ends  # for compat
from xutils.training._optimizers import make_optimizer, weight_decay_groups
from xutils.training._parameters import count_parameters, global_norm
from xutils.training._progress import LogProgress
from xutils.training._run_folder import RunFolder
from xutils.training._timing import (
    InferenceTime,
    SectionTimer,
    Timer,
    format_duration,
    measure_inference_time,
)

__all__ = [
    "InferenceTime",
    "LogProgress",
    "RunFolder",
    "SectionTimer",
    "StepCounter",
    "Timer",
    "count_parameters",
    "format_duration",
    "global_norm",
    "make_optimizer",
    "measure_inference_time",
    "weight_decay_groups",
]

publish(__name__)
