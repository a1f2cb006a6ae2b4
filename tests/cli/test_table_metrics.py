"""Each metric reads a table's labels, scores and numbers as scikit-learn would be given them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import xutils as xu
from tests.cli.command import printed, refusal, rows_of, run, scores
from xutils import metrics as M
from xutils._engine import parameters_of
from xutils.cli._inputs import TEXT_METRICS
from xutils.cli._rows import RowJob

SIZE, NAMES = 90, np.array(["cat", "cow", "dog"])
RNG = np.random.default_rng(0)
TRUE = RNG.integers(3, size=SIZE)
SCORES, OTHER = (
    own / own.sum(axis=1, keepdims=True) for own in RNG.random((2, SIZE, 3)) + 0.4 * np.eye(3)[TRUE]
)
GUESS, HOT = SCORES.argmax(axis=1), (RNG.random((SIZE, 3)) < SCORES + 0.1).astype(int)
SPEAKER, SLICE = RNG.choice(list("abcdefghijkl"), SIZE), RNG.choice(["1", "2"], SIZE)


def table(name="t.csv", **columns):
    """An array of three columns gives one for each class."""
    flat = {}
    for key, values in columns.items():
        is_wide = np.ndim(values) == 2
        flat |= dict(zip(f"{key}_" + NAMES, values.T, strict=True)) if is_wide else {key: values}
    pd.DataFrame(flat).to_csv(name, index=False)
    return name, "--pred-column", "p*", "--target-column", "t*"


# For each metric that is not of labels: its pred and target, and the options that follow from them.
OF_NUMBERS = (SCORES[:, 0], OTHER[:, 0], {})
INPUTS = {
    **dict.fromkeys(["mean", "sum", "min", "max", "std", "quantile"], (SCORES[:, 0], None, {})),
    **dict.fromkeys(["cosine_similarity", "kl_divergence", "js_divergence"], (SCORES, OTHER, {})),
    **dict.fromkeys(["frechet_distance", "kernel_distance"], (SCORES, OTHER, {"num_features": 3})),
    **dict.fromkeys(["coverage_error", "label_ranking_loss"], (SCORES, HOT, {})),
    "prdc": (SCORES, OTHER, {"num_features": 3}),
    "label_ranking_average_precision": (SCORES, HOT, {}),
    "multiple_choice": (np.log(SCORES), 1 * TRUE, {}),
    "pass_at_k": (HOT, None, {}),
    "crps": (SCORES, OTHER[:, 0], {}),
    "fleiss_kappa": (HOT + 1, None, {"num_classes": 3}),
    "inception_score": (np.log(SCORES), None, {"num_classes": 3}),
    "exact_match": (1 - HOT[::-1], HOT, {"threshold": 0.5}),
}
STATED = {"beta": 2, "p": 3, "power": 1, "q": 0.5, "precision": 0.5, "recall": 0.5}
STATED |= {"sensitivity": 0.5, "specificity": 0.5}


@pytest.mark.parametrize("name", [own for own in RowJob.metric_names if own not in TEXT_METRICS])
def test_every_metric_gives_what_it_does_in_python(name):
    options = parameters_of(M.registered()[name])
    stated = {key: value for key, value in STATED.items() if key in options}
    stated |= {"from_logits": False} if name in ("cross_entropy", "perplexity") else {}
    stated |= {"k": 2} if name == "prdc" else {}
    sizes = {key: 3 for key in ("num_classes", "num_clusters", "num_features") if key in options}
    if name in INPUTS or not options.keys() & {"ties", "num_clusters", "ignore_index"}:
        pred, target, sizes = INPUTS.get(name, OF_NUMBERS)
    elif "num_features" in options:
        pred, target = GUESS, SCORES
    elif "ties" in options:
        pred, target = SCORES, HOT
    else:
        pred, target = GUESS if options.keys() & {"threshold", "num_clusters"} else SCORES, TRUE
    evaluator = xu.Evaluator({name: M.registered()[name](**stated, **sizes)})
    if "num_clusters" in options and "num_features" in options:
        evaluator.update(pred, features=target)
    else:
        evaluator.update(*[own for own in (pred, target) if own is not None])
    sides = {"p": pred} if target is None else {"p": pred, "t": target}
    flags = table(**{key: NAMES[x] if x is TRUE or x is GUESS else x for key, x in sides.items()})
    text = f"{name}({', '.join(f'{key}={value}' for key, value in stated.items())})"
    found = scores(*flags[: 1 + 2 * len(sides)], "-m", text)
    expected = json.loads(xu.Report(evaluator.compute().scalars()).to_json())
    assert list(found.values()) == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(
    "labels",
    [NAMES, np.array([1, 2, 10]), np.array([-1, 0, 1]), np.array(["01", "1", "2"])],
    ids=["words", "gaps", "negative", "codes"],
)
def test_the_classes_come_from_the_files(labels):
    pred, true = labels[GUESS], labels[TRUE]
    flags = table(p=pred, t=true)
    found = scores(*flags, "-m", "f1(average=none)", "-m", "confusion_matrix", "-m", "exact_match")
    assert [found[f"f1/{own}"] for own in labels] == pytest.approx(
        sk.f1_score(true, pred, average=None)
    )
    matrix = [[found[f"confusion_matrix/{own}/{i}"] for i in range(3)] for own in labels]
    assert matrix == sk.confusion_matrix(true, pred).tolist()
    assert found["exact_match"] == pytest.approx(sk.accuracy_score(true, pred))


@pytest.mark.parametrize("kind", [float, bool, "{:.18e}".format], ids=["1.0", "True", "1.0e+00"])
def test_a_whole_number_is_one_label_however_it_is_written(kind):
    pred, true = GUESS % 2, TRUE % 2
    found = scores(*table(p=list(map(kind, pred)), t=true), "-m", "f1(classes=1)")
    assert found["f1"] == pytest.approx(sk.f1_score(true, pred))


def test_a_word_among_the_answers_leaves_the_numbers_alike():
    assert scores(*table(p=["18.0", "3", "unsure"], t=[18.0, 3.0, 5.0]), "-m", "accuracy") == {
        "accuracy": pytest.approx(2 / 3)
    }


def test_two_classes_need_a_positive_one_or_an_average():
    pred, true = (np.where(own % 2, "yes", "no") for own in (GUESS, TRUE))
    flags = table(p=pred, t=true)
    assert 'f1(classes="yes")' in refusal("score", *flags, "-m", "f1")
    found = scores(
        *flags, "-m", "f1(classes=yes)", "-m", "recall(average=macro)", "-m", "cohen_kappa"
    )
    assert found == pytest.approx(
        {
            "f1": sk.f1_score(true, pred, pos_label="yes"),
            "recall": sk.recall_score(true, pred, average="macro"),
            "cohen_kappa": sk.cohen_kappa_score(true, pred),
        }
    )


@pytest.mark.parametrize("names", [("no", "yes"), (2, 1), (-1, 1), (False, True)], ids=str)
def test_one_score_is_of_the_second_name(names):
    score, true = SCORES[:, 1], TRUE == 1
    flags, stated = table(p=score, t=np.array(names)[true * 1]), f"names={names}"
    texts = [f"auroc({stated})", f"f1(threshold=0.4, {stated})"]
    texts.append(f"cross_entropy(from_logits=false, {stated})")
    expected = [
        sk.roc_auc_score(true, score),
        sk.f1_score(true, score > 0.4),
        sk.log_loss(true, score),
    ]
    assert list(scores(*flags, *[f"-m{text}" for text in texts]).values()) == pytest.approx(
        expected
    )
    if names[0] is False:
        assert scores(*flags, "-m", "auroc")["auroc"] == pytest.approx(expected[0])
    else:
        assert "negative class and then the positive" in refusal("score", *flags, "-m", "auroc")


def test_columns_of_scores_are_matched_to_the_classes_by_name():
    expected = pytest.approx({"auroc": sk.roc_auc_score(TRUE, SCORES, multi_class="ovr")})
    table(p=SCORES, t=NAMES[TRUE])
    flags = ("t.csv", "--target-column", "t", "-m", "auroc")
    assert scores(*flags, "--pred-column", "p_dog,p_cat", "--pred-column", "p_cow") == expected
    flags = table(p3=SCORES[:, 2], p1=SCORES[:, 0], p2=SCORES[:, 1], t=TRUE + 1)
    assert scores(*flags, "-m", "auroc") == expected
    table(t=NAMES[TRUE])
    np.save("p.npy", SCORES[:, ::-1])
    flags = ("p.npy", "t.csv", "--target-column", "t", "-m")
    assert "in the order of the scores" in refusal("score", *flags, "auroc")
    assert scores(*flags, "auroc(names=(dog, cow, cat))") == expected


def test_several_columns_of_targets_are_multilabel():
    decided = (SCORES > 0.35) * 1
    table(p=decided, s=SCORES, t=HOT)
    flags = ("t.csv", "--target-column", "t_*", "--pred-column")
    found = scores(*flags, "p_dog,p_cat,p_cow", "-m", "f1(average=none)", "-m", "exact_match")
    assert [found[f"f1/t_{own}"] for own in NAMES] == pytest.approx(
        sk.f1_score(HOT, decided, average=None)
    )
    assert found["exact_match"] == pytest.approx(sk.accuracy_score(HOT, decided))
    expected = sk.f1_score(HOT, decided, average="macro")
    assert scores(*flags, "s_*", "-m", "f1(threshold=0.35)")["f1"] == pytest.approx(expected)
    assert "f1(threshold=0.5)" in refusal("score", *flags, "s_*", "-m", "f1")
    assert "is ambiguous" in refusal("score", *flags, "p_*", "-m", "accuracy")
    assert "as many columns" in refusal("score", *flags, "p_c*", "-m", "f1")


def test_one_hot_targets_are_multiclass():
    flags = table(p=np.eye(3)[GUESS], t=np.eye(3)[TRUE])
    assert scores(*flags, "-m", "accuracy")["accuracy"] == pytest.approx(np.mean(GUESS == TRUE))


def test_ordered_labels_keep_their_order():
    grades, kappa = np.array(["low", "mean", "high"]), "cohen_kappa(weighting=quadratic{})"
    expected = pytest.approx(sk.cohen_kappa_score(TRUE, GUESS, weights="quadratic"))
    flags = table(p=grades[GUESS], t=grades[TRUE])
    assert "order" in refusal("score", *flags, "-m", kappa.format(""))
    assert (
        scores(*flags, "-m", kappa.format(", names=(low, mean, high)"))["cohen_kappa"] == expected
    )
    assert '"low"' in printed("score", *flags, "-m", "f1(average=none)")
    assert (
        scores(*table(p=GUESS + 9, t=TRUE + 9), "-m", kappa.format(""))["cohen_kappa"] == expected
    )


@pytest.mark.parametrize(
    ("pred", "metric", "cause"),
    [
        (GUESS, "accuracy", "no label of t.csv, '0', '1', '2', is among the true ones"),
        (SCORES[:, 0], "accuracy", "is a score, not a label"),
        (NAMES[GUESS], "f1(names=(cat, dog))", "the label 'cow' is none of 'cat', 'dog'"),
        (NAMES[GUESS], "f1(classes=fox)", "'fox' is none of the classes"),
        (NAMES[GUESS], "f1(4)", "leave out num_classes"),
        (["['cat', 'dog']"] * SIZE, "f1", "is a list or a record that was saved as text"),
        (["Cat", *NAMES[GUESS[1:]]], "f1", "'Cat' and 'cat' may be one label"),
        (["cat.", *NAMES[GUESS[1:]]], "f1", "'cat' and 'cat.' may be one label"),
        (["cat|dog", *NAMES[GUESS[1:]]], "f1", "'cat|dog' may be several labels"),
        (["()", "('cat',)"] * (SIZE // 2), "f1", "was saved as text"),
        (["1 0", "1 1"] * (SIZE // 2), "f1", "it has several numbers"),
        (NAMES[GUESS], "f1(names=(cat, none))", "needs quotes"),
        (SCORES[:, 0], "f1(threshold=0.5)", "'f1(threshold=0.5, names=(no, yes))'"),
        (SCORES, "wer", "up to 3 values a row"),
    ],
    ids=range(14),
)
def test_what_would_give_a_number_without_meaning_is_refused(pred, metric, cause):
    assert cause in refusal("score", *table(p=pred, t=NAMES[TRUE]), "-m", metric)


def test_labels_that_look_alike_may_be_stated_to_differ():
    pred, true = ["Cat", *NAMES[GUESS[1:]]], NAMES[TRUE]
    found = scores(*table(p=pred, t=true), "-m", "f1(num_classes=4)")
    assert found["f1"] == pytest.approx(sk.f1_score(true, pred, average="macro"))
    assert (
        "'Cat' and 'cat' as different" in run("score", *table(p=pred, t=true), "-maccuracy").stderr
    )


def test_beside_names_numbers_are_indices():
    found = scores(*table(p=2 - GUESS, t=NAMES[TRUE]), "-m", "accuracy(names=(dog, cow, cat))")
    assert found["accuracy"] == pytest.approx(np.mean(GUESS == TRUE))


def test_truth_values_find_their_columns_of_scores():
    flags = table(p1=SCORES[:, 1], p0=1 - SCORES[:, 1], t=TRUE == 1)
    expected = sk.roc_auc_score(TRUE == 1, SCORES[:, 1])
    assert scores(*flags, "-m", "auroc")["auroc"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("columns", "metric", "cause"),
    [
        ({"p_no": [0.2, 0.9], "t": ["yes", "no"]}, "auroc(names=(no, yes))", "the negative class"),
        (
            {"p1": [0, 1], "p2": [1, 0], "p3": [0, 0], "t": [1, 2]},
            "accuracy",
            "column indices from 0",
        ),
        ({"p_a": [0, 1], "p_b": [1, 0], "t": ["a", "c"]}, "accuracy", "not named after the labels"),
        ({"p": [0, 1, 2], "t": [0, 1, -100]}, "accuracy", "accuracy(ignore_index=-100)"),
        ({"p": [0, 1, 2], "t": [1, 2, 3]}, "accuracy", "number them alike"),
        ({"p": [0, 1], "t": [-1, 1]}, "accuracy", "number them alike"),
        ({"p": ["a", "b"], "t": ["a", "b"]}, "f1(names=(a, b))", 'names=(a, b), classes="b"'),
        ({"p": ["B-X", "O"], "t": ["B-X", "I-X"]}, "entity_f1", "one tag a row"),
        (
            {"p": np.array([[30, 10, 20]]), "t": np.array([[1, 2, 3]])},
            "map",
            "list the ids of items",
        ),
    ],
    ids=[
        "negative",
        "from 1",
        "forgotten",
        "padding",
        "shifted",
        "signs",
        "two names",
        "tokens",
        "items",
    ],
)
def test_columns_with_another_meaning_are_refused(columns, metric, cause):
    assert cause in refusal("score", *table(**columns), "-m", metric)


def test_a_pipelines_scores_are_not_taken_for_those_of_fixed_classes():
    best = [{"label": "POS", "score": 0.9}, {"label": "NEG", "score": 0.8}]
    Path("true.txt").write_text("1\n0\n")
    Path("best.json").write_text(json.dumps(best))
    Path("all.json").write_text(json.dumps([[own, {"label": "", "score": 0.1}] for own in best]))
    flags = ("true.txt", "-m", "auroc", "--pred-column")
    assert "confidence in each row's 'label'" in refusal("score", "best.json", *flags, "score")
    assert "is sorted" in refusal("score", "all.json", *flags, "value.*.score")


def evaluated(pred):
    metric = M.Bootstrap(M.Grouped(M.F1(3), names=("1", "2")))
    evaluator = xu.Evaluator({"f1": metric})
    evaluator.update(pred, TRUE, unit=SPEAKER, group=SLICE)
    return evaluator


def test_intervals_units_groups_and_a_second_system_are_as_in_python():
    other, ids = OTHER.argmax(axis=1), np.arange(SIZE)
    flags = (*table(id=ids, p=NAMES[GUESS], t=NAMES[TRUE], who=SPEAKER, g=SLICE), "-m", "f1")
    flags += ("--id", "id", "--unit", "who", "--group", "g")
    assert scores(*flags, "--interval") == pytest.approx(evaluated(GUESS).compute().scalars())
    table("other.csv", id=ids[::-1], p=NAMES[other][::-1])
    expected = xu.compare(evaluated(GUESS), evaluated(other)).scalars()
    assert scores(*flags, "--compare", "other.csv") == pytest.approx(expected)
    result = run("score", *flags, "-m", "accuracy", "--compare", "other.csv", "--csv", "o.csv")
    assert "the CSV leaves out f1" in result.stderr
    assert [row["pred/b"] for row in rows_of("o.csv")] == list(NAMES[other])
    assert [float(row["accuracy/b"]) for row in rows_of("o.csv")] == list(other == TRUE)


def test_a_row_may_be_a_candidate_of_a_query():
    flags = table(p=SCORES.ravel(), t=HOT.ravel(), q=np.repeat(np.arange(SIZE), 3))
    assert "--unit" in refusal("score", *flags, "-m", "ndcg")
    found = scores(*flags, "-m", "ndcg", "--unit", "q", "--interval")
    assert found["ndcg/value"] == pytest.approx(sk.ndcg_score(HOT, SCORES))


def test_rows_of_scores_have_one_length():
    Path("t.jsonl").write_text('{"p": [1, 2, 3], "t": 0}\n{"p": [1, 2], "t": 1}\n')
    line = refusal(
        "score", "t.jsonl", "--pred-column", "p", "--target-column", "t", "-m", "accuracy"
    )
    assert "t.jsonl, row 2: it has 2 values, and another row 3" in line


def test_the_published_scores_of_an_ecg_classifier(data):
    folder, answers = data / "ecg", json.loads((data / "ecg/answers.json").read_text())
    flags = (folder / "gold_standard.csv", "--target-column", "*")
    found = scores(folder / "dnn.csv", *flags, "--pred-column", "*", "-m", "f1(average=none)")
    published = pd.read_csv(folder / "published_scores.csv", header=[0, 1], index_col=0)
    expected = {f"f1/{name}": value for name, value in published["F1 score", "DNN"].items()}
    assert found == pytest.approx(expected, abs=5e-4)
    found = scores(folder / "dnn_probabilities.npy", *flags, "-m", "auroc")
    assert found["auroc"] == pytest.approx(answers["dnn_probabilities"]["macro_auroc"])
