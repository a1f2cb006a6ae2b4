"""No option of any metric is accepted and then ignored."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np
import pytest
from scipy import special

from tests.metrics import inputs as makers
from tests.metrics.helpers import assert_same, take
from tests.metrics.host_table import HOST_TABLE, objects
from tests.metrics.image.networks import weights_file
from tests.metrics.inputs import CLASSES
from tests.metrics.table import TABLE

ROWS = [*TABLE, *HOST_TABLE]
NOT_OPTIONS = {"metric", "function", "options"}
# These options only set a tag, which test_directions.py checks.
TAGS = {"Mean": {"higher_is_better"}, "MeanOf": {"direction"}}
# These options set the shape of the inputs, so every error about a shape must name them.
SHAPE_OPTIONS = {"num_classes", "num_features", "num_outputs", "threshold"}

# For each option, values to try on a row's own inputs.
VALUES = {
    "absent": ["monai", "brats"],
    "all_pass": [True, False],
    "asian_support": [True],
    "average": ["micro", "macro", None],
    "beta": [3],
    "bias_correction": [True],
    "bins": [2, 50],
    "box_format": ["xywh"],
    "by": ["mean", "max"],
    "capacity": [1],
    "case_sensitive": [True],
    "channel_axis": [-1],
    "class_axis": [0],
    "classes": [(0,)],
    "correction": [0],
    "crop": [1],
    "data_range": [(0, 2)],
    "details": [True, False],
    "extended": [True],
    "false_alarm_cost": [3],
    "fft_sizes": [(64, 100)],
    "filter_length": [3],
    "fpr_range": [(0.1, 1)],
    "frame_length": [20],
    "from_logits": [True, False],
    "higher_is_better": [False],
    "hop_length": [3],
    "ignore_index": [1],
    "iou_thresholds": [(0.3,)],
    "k": [4],
    "kernel": ["kid", "cmmd"],
    "keys": [("kl",)],
    "level": [0.5],
    "limits": [(0, 1)],
    "log_target": [True],
    "lowercase": [True],
    "luma": [True],
    "max_detections": [(1, 2, 3)],
    "method": ["pearson", "auto"],
    "miss_cost": [9],
    "multichannel": [True],
    "names": [("1", "0")],  # beside these names, indices are refused
    "net": ["vgg"],
    "no_punct": [True],
    "norm": ["max"],
    "normalize": [lambda text: text[1:]],
    "normalized": [True],
    "num_classes": [9, 2],
    "num_clusters": [2],
    "num_features": [2],
    "num_groups": [3],
    "num_outputs": [2],
    "num_references": [1],
    "p": [3],
    "p_target": [0.9],
    "penalty": [5.0],
    "per_case": [True, False],
    "pooled": [True],
    "power": [1],
    "precision": [0.1],
    "q": [0.1],
    "quantize": [True],
    "recall": [1],
    "reference": [{"mu": np.zeros(3), "sigma": np.eye(3)}],
    "relative_error": [0.01],
    "resamples": [9],
    "retrieved_above": [0.5],
    "sample_rate": [16000, 7000],
    "scale_invariant": [False],
    "scales": [2],
    "scheme": ["IOB2"],
    "score": ["snr"],
    "score_range": [(0, 2)],
    "seed": [1],
    "sensitivity": [0.1],
    "shift": [True, False],
    "sigma": [0.5],
    "spatial_dims": [3],
    "special_tokens": [False],
    "specificity": [0.1],
    "squared": [True],
    "stem": [False],
    "strict": [True],
    "threshold": [0.25],
    "ties": ["mean", "trec_eval"],
    "time_axis": [0],
    "token_log_probs": [True],
    "tokenize": ["char", "unicode"],
    "tolerance": [2.0],
    "top_k": [1, 2],
    "types": [("LOC",)],
    "unanswerable": [True],
    "weighting": ["linear"],
    "weights": [weights_file("alex", 1), weights_file("vgg", 1)],
    "window": [1, 5],
    "word_order": [0],
}

# For each option, the rows that rightly accept one of those values and give their usual result.
MAKES_NO_DIFFERENCE = {
    # The inputs are labels, or have one score for each sample or entry.
    "class_axis": """accuracy-multilabel fbeta iou dice dice-per_case generalized_dice
        average_precision-capacity auroc-bins precision_recall_curve roc_curve reliability_curve
        eer min_dcf log_auc recall_at_precision precision_at_recall sensitivity_at_specificity
        specificity_at_sensitivity""",
    # A class that never occurs does not count.
    "num_classes": """iou dice-per_case generalized_dice rand_index adjusted_rand fowlkes_mallows
        cluster_accuracy mutual_info normalized_mutual_info adjusted_mutual_info association""",
    # A sigmoid keeps the order of scores, and the last six rows read logits by default.
    "from_logits": """average_precision average_precision-capacity eer min_dcf log_auc
        cross_entropy cross_entropy-soft perplexity perplexity-shift bits_per_byte
        inception_score""",
    # Labels are not shifted by default either.
    "shift": """accuracy accuracy-multilabel accuracy-names cross_entropy cross_entropy-soft
        perplexity-saved""",
    # There is one score or one output.
    "average": "average_precision-capacity auroc-bins explained_variance concordance",
    "pooled": "explained_variance concordance",
    # These inputs lack what the option acts on, such as a second update, a colour or a capital.
    "window": "running",
    "ties": "hit_rate",
    "luma": "ms_ssim",
    "penalty": "surface_distance",
    "lowercase": "wer cer bleu chrf",
    **dict.fromkeys(["asian_support", "case_sensitive", "normalized"], "ter"),
    **dict.fromkeys(["tokenize", "unanswerable"], "squad"),
    "stem": "rouge",
    "scheme": "entity_f1",
}


@dataclasses.dataclass
class Trial:
    """A value of an option, with inputs and further options beside which it is valid."""

    value: object
    change: Callable = dict
    """From a row's inputs to one batch, or to a list of batches."""
    beside: dict = dataclasses.field(default_factory=dict)
    """Options for the runs with and without `value`. A metric skips those that it lacks."""


def made_by(make, change=dict, samples=25):
    return lambda _: change(make(np.random.default_rng(0), samples))


def each_input(change, *names):
    return lambda inputs: inputs | {name: change(inputs[name]) for name in names if name in inputs}


def last_axis_first(inputs):
    shape = inputs["pred"].shape
    return {k: np.moveaxis(x, -1, 0) if x.shape == shape else x for k, x in inputs.items()}


def as_letters(name):
    return each_input(lambda labels: np.array(list("abcde"))[labels.astype(int)], name)


def as_texts(pred, target):
    return lambda _: {"pred": objects([pred]), "target": objects([target])}


def one_hot(labels):
    return np.eye(CLASSES)[labels]


def both(change):
    return each_input(change, "pred", "target")


MULTICLASS = {"num_classes": CLASSES, "threshold": None}
MULTILABEL = {"num_classes": CLASSES, "threshold": 0.5, "weighting": None}
ONE_OUTPUT = {"num_outputs": None, "average": "macro"}
probabilities = made_by(makers.probabilities)

# For each option, trials for the rows on whose own inputs it is refused or makes no difference.
TRIALS = {
    "absent": [Trial("brats", both(lambda maps: maps[:, :2, :2]), {"per_case": True})],
    "asian_support": [Trial(True, as_texts("猫が好き", "猫が嫌い"), {"normalized": True})],
    "average": [
        Trial(None, made_by(makers.multilabel), MULTILABEL),
        Trial(None, made_by(makers.noisy((3,))), {"num_outputs": 3}),
    ],
    "bins": [Trial(2, probabilities, {"capacity": None, **MULTICLASS})],
    "capacity": [Trial(90, beside={"capacity": 1})],
    "case_sensitive": [Trial(True, as_texts("A b c", "a b c"))],
    "channel_axis": [Trial(-1, both(lambda x: np.stack([x[:, 0] if x.ndim > 3 else x] * 3, -1)))],
    "class_axis": [
        Trial(0, last_axis_first),
        Trial(1, each_input(lambda maps: np.moveaxis(one_hot(maps), -1, 1), "pred")),
        Trial(0, made_by(makers.probabilities, last_axis_first), MULTICLASS),
    ],
    "classes": [
        Trial((0,), made_by(makers.multilabel), MULTILABEL),
        Trial((0,), beside={"num_classes": 2}),
    ],
    "crop": [Trial(3, both(lambda x: np.pad(x, [(0, 0), (3, 3), (3, 3)])))],
    "from_logits": [
        Trial(False, probabilities),
        Trial(False, made_by(makers.probabilities, lambda x: {"pred": x["pred"]})),
        Trial(False, each_input(lambda pred: special.softmax(pred, -1), "pred")),
        Trial(True, beside={"bins": 4, "capacity": None}),
    ],
    "ignore_index": [
        Trial(-1, each_input(lambda x: np.concatenate([0 * x[:1] - 1, x[1:]]), "target")),
        Trial(1, lambda inputs: inputs | {"labels": np.arange(25) % 2}),
    ],
    "keys": [
        Trial(("kl",), each_input(lambda values: {"kl": values}, "loss", "grad_norm")),
        Trial(("kl",), beside={"function": lambda pred, target, lengths: {"kl": pred}}),
    ],
    "lowercase": [Trial(True, as_texts("A b c d e", "a b c d e"))],
    "luma": [Trial(True, made_by(makers.images(3, 161, 161), samples=1), {"channel_axis": -3})],
    "multichannel": [Trial(True, made_by(makers.noisy((2, 3, 40))))],
    "names": [
        *[Trial(tuple("abcde"[:count]), as_letters("target")) for count in (2, 4, 5)],
        Trial(("a", "b"), as_letters("group")),
        Trial(tuple("abcd"), made_by(makers.probabilities, as_letters("target")), MULTICLASS),
    ],
    "net": [Trial("vgg", beside={"weights": weights_file("vgg")})],
    "no_punct": [Trial(True, as_texts("a b ,", "a b"))],
    "normalized": [Trial(True, as_texts("a, b", "a , b"))],
    "num_classes": [
        Trial(CLASSES, probabilities, {"num_classes": None, "threshold": None}),
        Trial(2, each_input(lambda table: table[:, :2], "pred")),
        Trial(5, each_input(lambda table: np.pad(table, [(0, 0), (0, 1)]), "pred", "values")),
        Trial(5, each_input(lambda labels: labels + 1, "target")),
        Trial(CLASSES, lambda inputs: inputs | {"pred": inputs["target"]}, {"num_classes": 2}),
    ],
    "num_clusters": [Trial(4, each_input(lambda labels: labels + 1, "pred"))],
    "num_features": [
        Trial(2, both(lambda table: table[:, :2])),
        Trial(2, each_input(lambda table: table[:, :2], "features")),
    ],
    "num_outputs": [Trial(2, made_by(makers.noisy((2,))))],
    "num_references": [Trial(2, as_texts("a b c d", ["a b c", "b c d"]), {"num_references": 1})],
    "penalty": [Trial(5.0, each_input(np.zeros_like, "pred"))],
    "pooled": [Trial(True, made_by(makers.noisy((3,))), ONE_OUTPUT)],
    "reference": [Trial(VALUES["reference"][0], lambda inputs: {"pred": inputs["pred"]})],
    "scheme": [Trial("IOE2", as_texts(["I-PER", "E-PER"], ["I-PER", "E-PER"]), {"strict": True})],
    "score_range": [Trial((0, 4), beside={"bins": 4, "capacity": None})],
    "shift": [
        Trial(True, made_by(makers.tokens)),
        Trial(True, both(lambda table: table.reshape(5, 5, -1))),
    ],
    "spatial_dims": [Trial(3, made_by(makers.images(1, 12, 12, 12), samples=2))],
    "stem": [Trial(False, as_texts("running", "runs"))],
    "strict": [Trial(True, as_texts(["I-PER"], ["B-PER"]), {"scheme": "IOB2"})],
    "threshold": [
        Trial(0.25, made_by(makers.multilabel), {"weighting": None, "top_k": 1}),
        Trial(
            0.25,
            lambda maps: {
                "pred": one_hot(maps["pred"]) / 2 + 0.3,
                "target": one_hot(maps["target"]),
            },
        ),
    ],
    "ties": [Trial("trec_eval", each_input(np.zeros_like, "pred"))],
    "time_axis": [Trial(0, last_axis_first)],
    "token_log_probs": [
        Trial(True, each_input(lambda pred: -abs(pred[..., 0]), "pred"), {"shift": False})
    ],
    "tokenize": [
        Trial(name, as_texts("今天天气很好我们去公园散步", "今天天气不好我们去公园散步"))
        for name in ("whitespace", "tercom", "unicode")
    ],
    "unanswerable": [Trial(True, as_texts("", []))],
    "window": [Trial(1, lambda inputs: [take(inputs, slice(9)), take(inputs, slice(9, None))])],
}


def outcome(metric, options, batches):
    """The result with these options, or the error or warning that they cause."""
    try:
        with warnings.catch_warnings(action="error"):
            metric = dataclasses.replace(metric, **options)
            state = metric.init()
            for batch in batches if isinstance(batches, list) else [batches]:
                state = metric.update(state, **batch)
            return metric.compute(state)
    except (ValueError, UserWarning) as error:
        return error


def has_effect(given, omitted):
    """Whether the option gives a result, and leaving it out gives another or is refused."""
    if isinstance(given, Exception) or isinstance(omitted, Exception):
        return not isinstance(given, Exception)
    try:
        assert_same(given, omitted)
    except AssertionError:
        return True
    return False


def has_effect_in(trial, row, option):
    try:
        batches = trial.change(row.inputs())
    except (IndexError, KeyError, ValueError, TypeError, AttributeError):  # made for other rows
        return False
    beside = {name: x for name, x in trial.beside.items() if hasattr(row.metric, name)}
    given = outcome(row.metric, beside | {option: trial.value}, batches)
    return has_effect(given, outcome(row.metric, beside, batches))


@pytest.mark.parametrize("cls", list(dict.fromkeys(type(row.metric) for row in ROWS)))
def test_no_option_is_accepted_and_then_ignored(cls):
    """In each row an option has an effect or is refused by name, and in some row it has one."""
    options = {f.name for f in dataclasses.fields(cls) if f.name[0] != "_"} - NOT_OPTIONS
    options -= TAGS.get(cls.__name__, set())
    with_effect = set()
    for row in [row for row in ROWS if type(row.metric) is cls]:
        inputs = row.inputs()
        usual = outcome(row.metric, {}, inputs)
        assert not isinstance(usual, Exception)
        for option in sorted(options):
            values = [x for x in VALUES[option] if x != getattr(row.metric, option)]
            outcomes = [outcome(row.metric, {option: value}, inputs) for value in values]
            errors = [own for own in outcomes if isinstance(own, Exception)]
            works = any(has_effect(own, usual) for own in outcomes)
            is_idle = not works and len(errors) < len(outcomes)
            may_be_idle = row.name in MAKES_NO_DIFFERENCE.get(option, "").split()
            assert is_idle == may_be_idle, (row.name, option)
            if works or any(has_effect_in(x, row, option) for x in TRIALS.get(option, [])):
                with_effect.add(option)
                errors = [e for e in errors if option in SHAPE_OPTIONS and "shape" in str(e)]
            assert all(option in str(error) for error in errors), (row.name, option, errors)
    assert with_effect == options
