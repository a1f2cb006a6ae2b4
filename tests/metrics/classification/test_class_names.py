"""Labels that are strings, against scikit-learn on the same strings."""

import dataclasses
import enum
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

import xutils as xu
from tests.metrics.helpers import assert_same, fed, flat, reported
from xutils import metrics as M

NAMES = ("dog", "ant", "猫")  # not in the order in which scikit-learn sorts them
ORDER = np.argsort(NAMES)
TWO = ("yes", "no")
_rng = np.random.default_rng(0)
TRUE = _rng.integers(3, size=60)
LOGITS = (_rng.normal(size=(60, 3)) + np.eye(3)[TRUE]).astype(np.float32)
CHANCES = softmax(LOGITS, axis=1)
TARGET, PRED = (np.array(NAMES)[own] for own in (TRUE, LOGITS.argmax(1)))
SCORE, ANSWER = CHANCES[:, 1], np.array(TWO)[(TRUE == 1).astype(int)]
DECISION = np.array(TWO)[(SCORE > 0.5).astype(int)]
SORTED = CHANCES[:, ORDER]


def by_name(values, names=NAMES):
    return dict(zip(names, values, strict=True))


def check(metric, expected, **batch):
    assert_same(reported(metric, batch), flat(expected))


def check_both_forms(backend, metric, expected, **batch):
    halves = [
        {name: own[part] for name, own in batch.items()} for part in (slice(25), slice(25, None))
    ]
    halves = [
        {n: x.tolist() if x.dtype.kind == "U" else backend(x) for n, x in half.items()}
        for half in halves
    ]
    halves[0]["mask"] = backend(np.ones(25, bool))  # which puts the state on that backend
    assert_same(reported(metric, *halves), flat(expected))
    state = metric.init(backend(0.0))
    for half in halves:
        state = metric.update(state, **half)
    assert_same(metric.compute(state), expected)


def counts(target, pred):
    tables = sk.multilabel_confusion_matrix(target, pred, labels=NAMES)
    return by_name([by_name(own.ravel(), ("tn", "fp", "fn", "tp")) for own in tables])


OF_LABELS = [
    (M.Accuracy, {}, sk.accuracy_score),
    (M.F1, {}, partial(sk.f1_score, average="macro")),
    (M.F1, {"average": None}, lambda *x: by_name(sk.f1_score(*x, labels=NAMES, average=None))),
    (
        M.Precision,
        {"average": None, "classes": ["猫", 0]},
        lambda *x: by_name(
            sk.precision_score(*x, labels=["猫", "dog"], average=None), ["猫", "dog"]
        ),
    ),
    (M.Recall, {"classes": ["ant"]}, partial(sk.recall_score, labels=["ant"], average="macro")),
    (
        M.FBeta,
        {"beta": 2, "average": "weighted"},
        partial(sk.fbeta_score, beta=2, average="weighted"),
    ),
    (M.IoU, {}, partial(sk.jaccard_score, average="macro")),
    (M.ConfusionMatrix, {}, partial(sk.confusion_matrix, labels=NAMES)),
    (M.ConfusionCounts, {}, counts),
    (M.BalancedAccuracy, {}, sk.balanced_accuracy_score),
    (M.MatthewsCorrelation, {}, sk.matthews_corrcoef),
    (
        M.CohenKappa,
        {"weighting": "linear"},
        partial(sk.cohen_kappa_score, labels=NAMES, weights="linear"),
    ),
]


@pytest.mark.unoptimised
@pytest.mark.parametrize(
    ("cls", "options", "tool"), OF_LABELS, ids=lambda x: getattr(x, "__name__", "")
)
def test_metrics_of_labels(backend, cls, options, tool):
    metric, expected = cls(names=NAMES, **options), tool(TARGET, PRED)
    for pred, target in [(PRED, TARGET), (LOGITS, TARGET), (PRED, TRUE), (LOGITS, TRUE)]:
        check_both_forms(backend, metric, expected, pred=pred, target=target)


def roc(name, scores, target=TARGET):
    points = sk.roc_curve(target, scores, pos_label=name, drop_intermediate=False)
    return by_name(points, ("fpr", "tpr", "thresholds"))


BOTH = np.stack([1 - SCORE, SCORE], axis=1)
AREA = sk.roc_auc_score(ANSWER == "no", SCORE)
PRECISIONS = [sk.average_precision_score(ANSWER, BOTH[:, i], pos_label=TWO[i]) for i in (0, 1)]
OF_SCORES = {
    "top_k": (M.Accuracy(2, names=NAMES), LOGITS, sk.top_k_accuracy_score(TARGET, SORTED, k=2)),
    "log_loss": (M.CrossEntropy(names=NAMES), LOGITS, sk.log_loss(TARGET, SORTED)),
    "brier": (M.BrierScore(names=NAMES), CHANCES, sk.brier_score_loss(TARGET, SORTED)),
    "hinge": (M.HingeLoss(names=NAMES), LOGITS, sk.hinge_loss(TARGET, LOGITS[:, ORDER])),
    "auroc": (
        M.AUROC(names=NAMES, from_logits=True),
        LOGITS,
        sk.roc_auc_score(TARGET, SORTED, multi_class="ovr"),
    ),
    "average_precision": (
        M.AveragePrecision(names=NAMES, average=None, classes=["ant"]),
        CHANCES,
        {"ant": sk.average_precision_score(TARGET == "ant", SCORE)},
    ),
    "roc": (M.ROCCurve(names=NAMES), CHANCES, by_name(map(roc, NAMES, CHANCES.T))),
    "two-f1": (
        M.F1(names=TWO, threshold=0.5),
        SCORE,
        sk.f1_score(ANSWER, DECISION, pos_label="no"),
    ),
    "two-f1-of-strings": (
        M.F1(names=TWO, threshold=3),
        DECISION,
        sk.f1_score(ANSWER, DECISION, pos_label="no"),
    ),
    "two-f1-macro": (M.F1(names=TWO), DECISION, sk.f1_score(ANSWER, DECISION, average="macro")),
    "two-accuracy": (
        M.Accuracy(names=TWO, threshold=0.5),
        SCORE,
        sk.accuracy_score(ANSWER, DECISION),
    ),
    "two-brier": (
        M.BrierScore(names=TWO),
        SCORE,
        sk.brier_score_loss(ANSWER, SCORE, pos_label="no"),
    ),
    "two-hinge": (M.HingeLoss(names=TWO), SCORE, sk.hinge_loss(ANSWER == "no", SCORE)),
    "two-auroc": (M.AUROC(names=TWO), SCORE, AREA),
    "two-auroc-columns": (M.AUROC(names=TWO), BOTH, AREA),
    "two-auroc-logits": (M.AUROC(names=TWO, from_logits=True), np.log(BOTH) + LOGITS[:, :1], AREA),
    "two-roc": (M.ROCCurve(names=TWO), BOTH, roc("no", SCORE, ANSWER)),
    "two-ap": (M.AveragePrecision(names=TWO), SCORE, PRECISIONS[1]),
    "two-ap-each": (M.AveragePrecision(names=TWO, average=None), BOTH, by_name(PRECISIONS, TWO)),
    "two-ap-mean": (M.AveragePrecision(2, names=TWO), BOTH, np.mean(PRECISIONS)),
}


@pytest.mark.unoptimised
@pytest.mark.parametrize("case", OF_SCORES)
def test_metrics_of_scores(backend, case):
    metric, pred, expected = OF_SCORES[case]
    target = ANSWER if metric.names == TWO else TARGET
    check_both_forms(backend, metric, expected, pred=pred, target=target)


def test_every_metric_with_names_gives_what_it_gives_of_indices():
    required = {"beta": 2, "precision": 0.5, "recall": 0.5, "sensitivity": 0.5, "specificity": 0.5}
    tested = set()
    for name, cls in M.registered().items():
        options = {own.name for own in dataclasses.fields(cls)} if isinstance(cls, type) else set()
        if not {"names", "class_axis"} <= options:
            continue
        stated = {key: required[key] for key in options & set(required)}
        stated |= {"from_logits": True} if "from_logits" in options else {}
        size = {"num_classes": 3} if "num_classes" in options else {}
        pred = LOGITS.reshape(30, 2, 3)
        given = {"pred": pred} | ({"num_bytes": np.full(30, 7)} if cls is M.BitsPerByte else {})
        plain = reported(cls(**stated, **size), given | {"target": TRUE.reshape(30, 2)})
        batch = given | {"target": TARGET.reshape(30, 2).tolist()}
        named = reported(cls(**stated, names=NAMES), batch)
        numbers = [np.sort(np.hstack([*map(np.ravel, own.values())])) for own in (plain, named)]
        np.testing.assert_array_equal(*numbers, err_msg=name)
        tested.add(name)
    assert tested >= {"calibration_error", "eer", "exact_match", "generalized_dice", "perplexity"}


def test_results_of_each_class_are_by_name():
    batch = {"pred": CHANCES.reshape(6, 10, 3), "target": TRUE.reshape(6, 10)}
    for cls in (M.EER, partial(M.Dice, average=None, per_case=True)):
        plain = fed(cls(num_classes=3), batch).compute()
        check(cls(names=NAMES), by_name(plain[""]), **batch)


HOLDERS = {
    "list": list,
    "tuple": lambda x: tuple(x.tolist()),
    "unicode": np.asarray,
    "bytes": np.char.encode,
    "string_dtype": lambda x: x.astype(np.dtypes.StringDType()),
    "objects": lambda x: x.astype(object),
    "series": lambda x: pd.Series(x, index=range(len(x), 0, -1)),
    "nullable": lambda x: pd.Series(x, dtype="string"),
    "categorical": lambda x: pd.Categorical(x, categories=["unused", *NAMES[::-1]]),
    "categorical_series": lambda x: pd.Series(x, dtype="category"),
    "frame": lambda x: pd.DataFrame({"label": x}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_strings_in_any_holder(backend, holder):
    target, pred = HOLDERS[holder](TARGET), pd.Categorical(PRED, categories=NAMES)
    metrics = {"f1": M.F1(names=NAMES), "acc": M.Accuracy(), "exact": M.ExactMatch()}
    evaluator = xu.Evaluator(metrics | {"top": M.Accuracy(names=NAMES).on(pred="logits")})
    evaluator.update(pred, target, logits=backend(LOGITS))
    hits = dict.fromkeys(["acc", "exact", "top"], sk.accuracy_score(TARGET, PRED))
    assert_same(evaluator.compute(), {"f1": sk.f1_score(TARGET, PRED, average="macro"), **hits})


def test_a_categorical_of_integers_is_those_integers(backend):
    target = pd.Series(pd.Categorical(TRUE, categories=[2, 0, 1]))
    expected = sk.f1_score(TARGET, PRED, average="macro")
    for metric in (M.F1(3), M.F1(names=NAMES), M.F1(3).on(target=lambda target: target + 0)):
        check(metric, expected, pred=backend(LOGITS), target=target)


def test_members_of_an_enum_are_their_values():
    answer = enum.Enum("Answer", {"NO": "no", "YES": "yes"}, type=str)
    metric = M.Recall(names=list(answer), average=None)
    check(metric, {"no": 1, "yes": 0}, pred=["no", "no"], target=list(answer))


def test_strings_are_compared_as_they_are(backend):
    pred = [["a", "b"], ["NA", ""], ["x", "1"], ["b", "b"]]
    target = [["a", "b"], ["NA", ""], ["X", "1.0"], ["b", None]]
    batch = {"pred": pred, "target": target, "mask": backend(~pd.isna(np.array(target)))}
    check(M.Accuracy(), 5 / 7, **batch)
    check(M.ExactMatch(), 3 / 4, **batch)


def test_no_two_strings_are_taken_for_equal():
    from xutils.metrics._common.class_names import _hashed_label

    seen = {}
    twin = next(x for x in map(str, range(10**6)) if seen.setdefault(_hashed_label(x), x) != x)
    check(M.Accuracy(), 0.5, pred=[seen[_hashed_label(twin)], twin], target=[twin, twin])


def test_rows_of_strings_are_never_one_hot():
    pred, target = PRED.reshape(20, 3), TARGET.reshape(20, 3)
    check(M.F1(names=NAMES), sk.f1_score(TARGET, PRED, average="macro"), pred=pred, target=target)
    check(M.Accuracy(names=TWO), 0.5, pred=[["yes", "yes"]], target=[["yes", "no"]])


def test_names_of_multilabel_columns():
    hot, chosen = LOGITS > 0.5, CHANCES > 0.3
    expected = sk.f1_score(hot, chosen, average=None)
    metric = M.F1(names=("3", "2", "1"), threshold=0.3, average=None)
    check(metric, by_name(expected, "321"), pred=CHANCES, target=hot)
    metric = M.F1(2, names=TWO, threshold=0.3, average=None)
    check(metric, by_name(expected[:2], TWO), pred=CHANCES[:, :2], target=hot[:, :2])


def test_a_class_is_ignored_by_name():
    kept = TARGET != "ant"
    expected = sk.f1_score(TARGET[kept], PRED[kept], labels=["dog", "猫"], average="macro")
    check(M.F1(names=NAMES, ignore_index="ant"), expected, pred=PRED, target=TARGET)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "cow"], ids=str)
@pytest.mark.parametrize("holder", [list, pd.Series, pd.Categorical])
def test_a_bad_label_is_an_error_unless_it_is_masked(backend, holder, missing):
    evaluator = xu.Evaluator({"loss": M.Loss(), "acc": M.Accuracy(names=TWO)})
    pred, target = backend([[1.0, 0.0]] * 3), holder(["yes", missing, "no"])
    evaluator.update(pred, target, loss=1.0, mask=backend([True, False, True]))
    phrase = "'cow' in row 1.*add it" if isinstance(missing, str) else "missing value.*row 1.*mask="
    for extra in ({}, {"mask": backend([False, True, True])}, {"weights": [1, 2, 0]}):
        with pytest.raises(ValueError, match=phrase):
            evaluator.update(pred, target, loss=9.0, **extra)
    assert evaluator.compute() == {"loss": 1, "acc": 0.5}


def test_other_ways_to_hide_a_label(backend):
    metric, pred = M.Accuracy(names=TWO), backend([[1.0, 0.0]] * 2)
    check(metric.on(mask=lambda target: target != "pad"), 1, pred=pred, target=["yes", "pad"])
    hiding = np.ma.masked_array(["yes", "no"], [False, True])
    check(metric, 1, pred=pred, target=hiding, weights=[2, 0])
    with pytest.raises(ValueError, match="missing value"):
        check(metric, 1, pred=pred, target=hiding)
    padding = {"pred": pred, "target": [None, None], "mask": backend([False, False])}
    assert reported(metric, padding, {"pred": pred, "target": ["yes", "no"]}) == {"": 0.5}


DIGITS = ("1", "0")
BAD_INPUTS = [
    (M.F1(3), PRED, TARGET, "strings such as '.*pass names="),
    (M.AUROC(), SCORE, ANSWER, "strings such as '.*pass names="),
    (M.Accuracy(threshold=0.5), SCORE, ANSWER, "pass names="),
    (M.Accuracy(), LOGITS, TARGET, "target holds strings such as .*pass names="),
    (M.Accuracy(), ["1", "0"], [1, 0], "such as '1', and target numbers"),
    (M.ExactMatch(), [[1, 0]], [["1", "0"]], "such as '1', and pred numbers"),
    (M.Accuracy(), ["a", None], ["a", None], "missing value"),
    (M.Accuracy(), ["a", 1], ["a", "1"], "holds 1 among strings"),
    (M.Accuracy(), ["a"], ["a", "a"], "one predicted label for each"),
    (M.Accuracy(2), ["a"], ["a"], "top_k needs a score"),
    (M.ExactMatch(), [["a"], ["a", "b"]], [["a"], ["a", "b"]], "pad rows"),
    (M.MAE(), ["a"], ["a"], "replace names by their indices"),
    (M.F1(names=TWO), ["yes", "Yes"], ["yes", "no"], "pred holds 'Yes'"),
    (M.F1(names=TWO), SCORE, ANSWER, "pass threshold="),
    (M.F1(names=NAMES, threshold=0.5), SCORE, TARGET, "leave out threshold"),
    (M.F1(names=TWO, threshold=0.5), BOTH, BOTH > 0.5, "pass num_classes=2"),
    (M.Accuracy(names=NAMES, threshold=0.5), SCORE, TARGET, "leave out threshold"),
    (M.Accuracy(names=NAMES, threshold=0.5), SCORE, TRUE == 1, "each of the 3 names"),
    (M.Accuracy(names=TWO), LOGITS, ANSWER, "each of the 2 names"),
    (M.CrossEntropy(names=NAMES), BOTH, TARGET, "each of the 3 names"),
    (M.CrossEntropy(names=TWO), [[0.0, 3.0]], [["yes", "no"]], "a string for each score"),
    (M.BrierScore(names=NAMES), SCORE, TARGET, "there are 3 names"),
    (M.AUROC(names=TWO), ANSWER, SCORE, "must hold scores"),
    (M.AUROC(names=TWO), 5 * BOTH, ANSWER, "from_logits=True"),
    (M.AveragePrecision(names=TWO), BOTH, ANSWER, "num_classes=2"),
    # Numbers that could be names
    (M.F1(names=DIGITS), ["1", "0"], [1, 0], "target holds numbers, and '1' could be"),
    (M.F1(names=DIGITS), [1.0, 0.0], ["1", "0"], "pred holds numbers"),
    (M.Accuracy(names=("1", "2", "3")), [1, 2], ["1", "2"], "pred holds numbers"),
    (M.AUROC(names=("True", "False")), [0.2, 0.7], [True, False], "target holds numbers"),
    (M.CrossEntropy(names=DIGITS), [[0.0, 3.0]], [1], "target holds numbers"),
    (M.F1(names=("2", "4"), threshold=0.5), [2, 4], ["2", "4"], "scores as floats"),
    (M.Accuracy(names=("-1", "1")), [-1, 1], ["-1", "1"], "1 labels are not valid"),
]


@pytest.mark.parametrize(("metric", "pred", "target", "phrase"), BAD_INPUTS)
def test_bad_inputs_are_refused(metric, pred, target, phrase):
    with pytest.raises(ValueError, match=phrase):
        reported(metric, {"pred": pred, "target": target})


@pytest.mark.parametrize("metric", [M.Accuracy(), M.Accuracy(names=DIGITS)], ids=["plain", "named"])
def test_an_empty_batch_changes_nothing(metric):
    empty = [{"pred": pred, "target": []} for pred in ([], np.array([], str))]
    assert reported(metric, *empty, {"pred": ["1", "1"], "target": ["1", "0"]}) == {"": 0.5}


def test_names_that_are_digits_are_right_as_strings():
    check(M.AUROC(names=DIGITS), 1, pred=[0.2, 0.7], target=["1", "0"])
    check(M.Recall(names=DIGITS, classes=["1"]), 0.5, pred=["1", "0"], target=["1", "1"])
    check(M.Accuracy(names=("0", "1")), 1, pred=[1, 0], target=["1", "0"])


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"names": "ab"}, "a list of strings"),
        ({"names": {"a", "b"}}, "in a fixed order"),
        ({"names": (1, 2, 3)}, "has 1.*in quotes"),
        ({"names": ("a", "a")}, "'a' more than once"),
        ({"names": ("a",)}, "two or more"),
        ({"names": TWO, "num_classes": 3}, "2 names, but num_classes=3"),
        ({"names": TWO, "classes": ["maybe"]}, "'maybe', which is not among"),
        ({"names": TWO, "classes": "no"}, "must be a list"),
        ({"names": TWO, "ignore_index": "pad"}, "'pad', which is not among"),
        ({"names": DIGITS, "classes": [1]}, "an index or the name '1'"),
        ({"names": ("-1", "1"), "ignore_index": -1}, "an index or the name '-1'"),
        ({"names": ("low", "mean", "high"), "average": None}, "read as an interval"),
    ],
)
@pytest.mark.parametrize("cls", [M.F1, M.AUROC])
def test_bad_options_are_refused(cls, options, phrase):
    with pytest.raises(ValueError, match=phrase):
        cls(**options)


def test_metrics_with_other_names_read_the_same_inputs(backend):
    suite = {
        "forth": M.ConfusionMatrix(names=NAMES),
        "back": M.ConfusionMatrix(names=NAMES[::-1]),
        "acc": M.Accuracy(),
        "itself": M.Accuracy().on(target="copy"),
    }
    evaluator = xu.Evaluator(suite)
    evaluator.update(PRED, TARGET, copy=PRED, mask=backend(np.ones(60, bool)))
    matrix, hits = sk.confusion_matrix(TARGET, PRED, labels=NAMES), sk.accuracy_score(TARGET, PRED)
    expected = {"forth": matrix, "back": matrix[::-1, ::-1], "acc": hits, "itself": 1}
    assert_same(evaluator.compute(), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        partial(M.Bootstrap, resamples=20),
        M.Interval,
        M.PerSample,
        partial(M.Running, window=2),
        lambda metric: M.Grouped(metric, names=TWO).on(group="answer"),
    ],
    ids=["bootstrap", "interval", "per_sample", "running", "grouped"],
)
def test_wrappers_give_what_they_give_of_indices(backend, wrap):
    plain = wrap(M.Accuracy())
    extras = {"answer": ANSWER} if isinstance(plain, M.Grouped) else {}
    extras["weights"] = backend(np.arange(60.0, dtype=np.float32) % 3)
    expected = reported(plain, {"pred": LOGITS, "target": TRUE, **extras})
    for metric, pred in ((M.Accuracy(), PRED), (M.Accuracy(names=NAMES), backend(LOGITS))):
        assert_same(reported(wrap(metric), {"pred": pred, "target": TARGET, **extras}), expected)


def test_compare_pairs_strings_and_names_the_classes():
    def compared(f1, target, *preds):
        metrics = {"f1": M.Bootstrap(f1, 50), "acc": M.Bootstrap(M.Accuracy(), 50)}
        systems = [xu.Evaluator(metrics) for _ in preds]
        for system, pred, size in zip(systems, preds, (60, 7), strict=True):
            for start in range(0, 60, size):
                system.update(pred[start : start + size], target[start : start + size])
        return xu.compare(*systems)

    named = compared(M.F1(names=NAMES, average=None), TARGET, PRED, PRED[::-1])
    indices = LOGITS.argmax(1)
    plain = compared(M.F1(3, average=None), TRUE, indices, indices[::-1])
    assert_same(named, plain.with_class_names(NAMES, "f1"))
    metric = M.Bootstrap(M.Accuracy())
    with pytest.raises(ValueError, match="do not pair up"):
        xu.compare(*[fed(metric, {"pred": PRED, "target": x}) for x in (TARGET, TARGET[::-1])])


def test_a_state_is_loaded_only_under_the_same_names(tmp_path):
    metric = M.create("f1(names=(dog, ant, 猫), average=none, classes=[ant, dog])")
    assert metric == M.F1(3, None, names=pd.Index(NAMES), classes=(1, 0))
    first = fed(metric, {"pred": PRED[:9], "target": TARGET[:9]})
    xu.serialization.save(tmp_path / "state", first.state_dict())
    state, resumed = xu.serialization.load(tmp_path / "state"), fed(metric)
    resumed.load_state_dict(state)
    resumed = pickle.loads(pickle.dumps(resumed))
    resumed.update(PRED[9:], TARGET[9:])
    expected = sk.f1_score(TARGET, PRED, labels=["ant", "dog"], average=None)
    assert_same(dict(resumed.compute()), flat(by_name(expected, ["ant", "dog"])))
    with pytest.raises(ValueError, match="configured alike"):
        fed(dataclasses.replace(metric, names=NAMES[::-1])).load_state_dict(state)


def test_functions_take_names(backend):
    logits, chances, target = backend(LOGITS), backend(CHANCES), pd.Series(TARGET)
    hits = (PRED == TARGET).astype(float)
    assert_same(M.accuracy(logits, target, names=NAMES), hits)
    assert_same(M.accuracy(list(PRED), target), hits)
    assert_same(M.cross_entropy(logits, target, names=NAMES).mean(), sk.log_loss(TARGET, SORTED))
    area = sk.roc_auc_score(TARGET, SORTED, multi_class="ovr")
    assert_same(M.auroc(chances, target, names=NAMES), area)
    assert_same(M.average_precision(backend(SCORE), list(ANSWER), names=TWO), PRECISIONS[1])
    for function in (M.accuracy, M.cross_entropy, partial(M.auroc, num_classes=3)):
        with pytest.raises(ValueError, match="pass names="):
            function(chances, target)


@pytest.mark.parametrize("holder", ["list", "unicode", "series", "categorical"])
@pytest.mark.parametrize("has_step", [False, True])
def test_evaluate_takes_a_datasets_strings(backend, holder, has_step):
    def step(model, batch):
        return {"pred": model(batch[0]), "target": batch[1]}

    parts = [slice(0, 25), slice(25, 50), slice(50, 60)]
    batches = [(backend(LOGITS[part]), HOLDERS[holder](TARGET[part])) for part in parts]
    model, options = lambda x: 2 * x, {"step": step if has_step else None}
    if backend.backend == "jax":  # where a function of weights is compiled
        model, options["variables"] = lambda weights, x: weights * x, backend(2.0)
    report = xu.evaluate(model, batches, {"f1": M.F1(names=NAMES)}, **options)
    assert_same(report, {"f1": sk.f1_score(TARGET, PRED, average="macro")})
    assert report.samples == 60


def test_columns_that_are_the_names_in_another_order_are_refused():
    scores = pd.DataFrame(SORTED, columns=sorted(NAMES))
    evaluator = xu.Evaluator({"acc": M.Grouped(M.Accuracy(names=NAMES), 1)})
    for pred, target in ((scores, TARGET), (CHANCES, pd.get_dummies(TARGET))):
        with pytest.raises(ValueError, match="in another order than names"):
            evaluator.update(pred, target, group=TRUE * 0)
    evaluator.update(scores[list(NAMES)], TARGET, group=TRUE * 0)
    assert evaluator.compute()["acc"] == pytest.approx([sk.accuracy_score(TARGET, PRED)])
    for function in (M.auroc, M.accuracy):
        with pytest.raises(ValueError, match="in another order than names"):
            function(scores, TARGET, names=NAMES)
