"""The helpers of a typical research `utils.py`, under their old names, argument orders and units.

>>> from xutils import compat as utils
>>> float(utils.accuracy([[0.1, 0.9], [0.8, 0.2]], [1, 1])[0])
50.0
"""

from xutils._util import publish
from xutils.compat._averages import (
    METRICS_REGISTRY,
    AverageMetric,
    Averager,
    GradNormMetric,
    LossMetric,
    Registry,
)
from xutils.compat._coords import make_coord, to_pixel_samples
from xutils.compat._data import (
    AugBasic,
    collate_fn,
    files_to_list,
    find_first_nnz,
    make_weights_for_balanced_classes,
    pad_sample_seq,
    pad_sample_seq_batch,
)
from xutils.compat._iteration_counter import IterationCounter
from xutils.compat._logging import (
    Timer,
    bold,
    colorize,
    ensure_path,
    log,
    pull_metric,
    set_log_path,
    set_save_path,
    time_text,
)
from xutils.compat._metrics import accuracy, average_precision, cal_snr, calc_psnr, mAP
from xutils.compat._models import (
    _get_bn_param_ids,
    add_weight_decay,
    compute_num_params,
    count_parameters,
    make_optimizer,
    measure_inference_time,
)
from xutils.compat._processes import (
    gather_tensor,
    numpy_fix_init,
    numpy_init_dict,
    numpy_random_init,
    parse_gpu_ids,
    reduce_tensor,
    set_seed,
)
from xutils.serialization import (
    capture_init,
    copy_state,
    deserialize_model,
    serialize_model,
    swap_state,
)
from xutils.training import LogProgress

__all__ = [
    "METRICS_REGISTRY",
    "AugBasic",
    "AverageMetric",
    "Averager",
    "GradNormMetric",
    "IterationCounter",
    "LogProgress",
    "LossMetric",
    "Timer",
    "_get_bn_param_ids",
    "accuracy",
    "add_weight_decay",
    "average_precision",
    "bold",
    "cal_snr",
    "calc_psnr",
    "capture_init",
    "collate_fn",
    "colorize",
    "compute_num_params",
    "copy_state",
    "count_parameters",
    "deserialize_model",
    "ensure_path",
    "files_to_list",
    "find_first_nnz",
    "gather_tensor",
    "log",
    "mAP",
    "make_coord",
    "make_optimizer",
    "make_weights_for_balanced_classes",
    "measure_inference_time",
    "numpy_fix_init",
    "numpy_init_dict",
    "numpy_random_init",
    "pad_sample_seq",
    "pad_sample_seq_batch",
    "parse_gpu_ids",
    "pull_metric",
    "reduce_tensor",
    "serialize_model",
    "set_log_path",
    "set_save_path",
    "set_seed",
    "swap_state",
    "time_text",
    "to_pixel_samples",
]

publish(__name__, Registry)
