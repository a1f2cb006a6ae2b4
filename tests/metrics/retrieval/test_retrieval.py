"""Runs as trec_eval scores them: flat rows, its rule for ties, and what was not retrieved."""

import json
import math
import re
import tracemalloc
from collections import defaultdict

import numpy as np
import pytest

import xutils as xu
from tests.libraries import ROOT
from tests.metrics.helpers import assert_same, flat, run, take
from xutils import metrics as M

AS_TREC_EVAL = {"ties": "trec_eval"}
MEASURES = {
    "map": M.MAP(**AS_TREC_EVAL),
    "map_cut_10": M.MAP(10, **AS_TREC_EVAL),
    "Rprec": M.RPrecision(**AS_TREC_EVAL),
    "recip_rank": M.MRR(**AS_TREC_EVAL),
    "P_5": M.PrecisionAtK(5, **AS_TREC_EVAL),
    "P_100": M.PrecisionAtK(100, **AS_TREC_EVAL),
    "recall_10": M.RecallAtK(10, **AS_TREC_EVAL),
    "recall_1000": M.RecallAtK(1000, **AS_TREC_EVAL),
    "success_5": M.HitRate(5, **AS_TREC_EVAL),
    "ndcg": M.NDCG(**AS_TREC_EVAL),
    "ndcg_cut_10": M.NDCG(10, **AS_TREC_EVAL),
}


def rows_of(scores, qrels):
    rows = [
        (scores[query].get(document, -math.inf), max(judged.get(document, 0), 0), query, document)
        for query, judged in qrels.items()
        for document in {**scores[query], **judged}
    ]
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("pred", "target", "query", "document"), columns, strict=True))


def random_run(seed, queries=12):
    """With ties, some only in float32, and ids that sort otherwise as text than as numbers."""
    rng, scores, qrels = np.random.default_rng(seed), {}, {}
    for query in range(queries):
        documents = rng.permutation(120)[: rng.integers(1, 40)].tolist()
        scores[query] = {own: rng.integers(1, 6) + 1e-10 * rng.random() for own in documents}
        judging = np.random.default_rng(query)
        qrels[query] = {own: int(judging.integers(3 * (query > 0) + 1)) for own in range(0, 120, 4)}
    return scores, qrels


def fed(metrics, rows, parts=3, convert=np.asarray, seed=0):
    evaluator = xu.Evaluator(metrics)
    for part in np.array_split(np.random.default_rng(seed).permutation(len(rows["pred"])), parts):
        batch = take(rows, part)
        evaluator.update(**{k: x if x.dtype.kind == "U" else convert(x) for k, x in batch.items()})
    return evaluator


def table_of(rows):
    """A row for each query, with its documents in ascending order as text."""
    order = np.lexsort((rows["document"].astype(str), rows["query"]))
    sizes = np.unique_counts(rows["query"]).counts
    mask = np.arange(sizes.max()) < sizes[:, None]
    table = {"pred": np.zeros(mask.shape), "target": np.zeros(mask.shape), "mask": mask}
    for name in ("pred", "target"):
        table[name][mask] = rows[name][order]
    return table


@pytest.mark.parametrize("place", [0, 1], ids=["binary", "graded"])
def test_nists_own_run(data, backend, place):
    answers = json.loads((data / "trec/answers.json").read_bytes())["results"][place]
    scores, qrels = defaultdict(dict), defaultdict(dict)
    for query, _, document, _, score, _ in np.loadtxt(data / "trec/run.txt", str).tolist():
        scores[query][document] = float(score)
    for query, _, document, grade in np.loadtxt(data / "trec" / answers["qrels"], str).tolist():
        qrels[query][document] = int(grade)
    metrics = {name: M.ByQuery(metric) for name, metric in MEASURES.items()}
    report = fed(metrics, rows_of(scores, qrels), convert=backend).compute()
    assert dict(report) == pytest.approx({n: answers["all"][n] for n in MEASURES}, rel=1e-13)


def test_each_query_against_trec_eval(backend):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    scores, qrels = random_run(0)
    rows = rows_of(scores, qrels)
    scores, qrels = json.loads(json.dumps([scores, qrels]))  # it takes only strings
    theirs = pytrec_eval.RelevanceEvaluator(qrels, set(MEASURES)).evaluate(scores)
    metrics = {name: M.PerSample(M.ByQuery(m)).on(id="query") for name, m in MEASURES.items()}
    of_rows = fed(metrics, rows, convert=backend).compute()
    of_table = xu.Evaluator({name: M.PerSample(metric) for name, metric in MEASURES.items()})
    of_table.update(**{name: backend(array) for name, array in table_of(rows).items()})
    for name in MEASURES:
        expected = np.array([theirs[str(query)][name] for query in of_rows[f"{name}/id"]])
        assert_same(of_rows[f"{name}/value"], expected, rtol=1e-12)
        assert_same(of_table.compute()[name], expected)


OF_ONE_FOUND_AND_ONE_MISSED = [
    (M.PrecisionAtK(10), 0.1),
    (M.RecallAtK(10), 0.5),
    (M.HitRate(10), 1),
    (M.MRR(), 0.5),
    (M.NDCG(), 1 / (1 + math.log2(3))),
    (M.MAP(), 0.25),
    (M.RPrecision(), 0.5),
    (M.FallOut(10), 0.5),
    (M.QueryAUROC(), 0.25),
]


@pytest.mark.parametrize(("metric", "expected"), OF_ONE_FOUND_AND_ONE_MISSED, ids=str)
def test_a_candidate_at_minus_infinity_was_not_retrieved(backend, metric, expected):
    """The second query is not answered at all."""
    scores = np.float32([[0.9, 0.5, -np.inf, -np.inf], [-np.inf] * 4])
    relevance = np.array([[0, 1, 1, 0], [1, 1, 1, 0]])
    assert_same(run(backend, M.PerSample(metric), scores, relevance), np.array([expected, 0]))
    rows = {"pred": scores.ravel(), "target": relevance.ravel(), "query": np.arange(8) // 4}
    assert_same(fed({"": M.ByQuery(metric)}, rows, convert=backend).compute()[""], expected / 2)


def test_recall_of_a_document_that_was_not_retrieved(backend):
    assert run(backend, M.RecallAtK(10), [[0.9, 0.5, -math.inf]], [[0, 0, 1]]) == 0


def test_the_manuals_recipe_counts_a_query_that_the_run_does_not_answer():
    recipe = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/metrics/retrieval.md").read_text(), re.DOTALL
    )[1]
    steps = recipe[recipe.index("evaluator = ") : recipe.index("print(")]
    given = {"run": {"q1": {"d1": 1.0}}, "qrels": {"q1": {"d1": 1}, "q2": {"d2": 1}}}
    names = {"xu": xu, "M": M, "math": math, **given}
    exec(steps, names)
    assert names["evaluator"].compute() == {"map": 0.5, "ndcg": 0.5}


def test_a_last_axis_of_1_that_may_be_left_over_is_refused(backend):
    scores, relevance = np.float32([[[3], [4]]]), np.array([[[1], [0]]])
    with pytest.raises(ValueError, match=r"single entry.*pred\[\.\.\., 0\]"):
        run(backend, M.MRR(), scores, relevance)
    assert run(backend, M.MRR(), scores[..., 0], relevance[..., 0]) == 0.5


@pytest.mark.torch
def test_fall_out_against_torchmetrics():
    retrieval = pytest.importorskip("torchmetrics.retrieval")
    import torch

    rng = np.random.default_rng(0)
    rows = {
        "pred": rng.random(200),
        "target": rng.integers(2, size=200),
        "query": np.arange(200) % 9,
    }
    expected = retrieval.RetrievalFallOut(top_k=4)(*map(torch.tensor, rows.values()))
    assert_same(fed({"": M.ByQuery(M.FallOut(4))}, rows).compute()[""], expected)


WRAPPERS = {
    "bootstrap": lambda metric: M.Bootstrap(metric, 30),
    "interval": M.Interval,
    "per_sample": M.PerSample,
    "grouped": lambda metric: M.Grouped(metric, 2),
    "both": lambda metric: M.Grouped(M.Bootstrap(metric, 30), names=("even", "odd")),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_around_or_within_takes_whole_queries(name):
    rows, wrap, metric = rows_of(*random_run(1)), WRAPPERS[name], M.MAP((3, 50), **AS_TREC_EVAL)
    table, queries = table_of(rows), np.arange(12)
    extras = {"weights": 1 + queries % 3} | (
        {"group": queries % 2} if name in ("grouped", "both") else {}
    )
    units = {"unit": queries} if name in ("bootstrap", "both") else {}
    expected = flat(run(np.asarray, wrap(metric), **table, **extras, **units))
    rows |= {extra: column[rows["query"]] for extra, column in extras.items()}
    for wrapped in (wrap(M.ByQuery(metric)), M.ByQuery(wrap(metric))):
        assert_same(dict(fed({"": wrapped}, rows).compute()), expected, rtol=1e-12)


def test_queries_may_be_resampled_in_larger_units():
    rows, metric = rows_of(*random_run(1)), M.MAP(**AS_TREC_EVAL)
    expected = run(np.asarray, M.Bootstrap(metric, 30), **table_of(rows), unit=np.arange(12) // 3)
    found = fed({"": M.Bootstrap(M.ByQuery(metric), 30)}, {**rows, "unit": rows["query"] // 3})
    assert_same(dict(found.compute()), flat(expected), rtol=1e-12)


def test_systems_that_retrieved_other_documents_compare():
    runs, metric = [rows_of(*random_run(seed)) for seed in (1, 2)], M.MAP(**AS_TREC_EVAL)
    of_rows = [fed({"": M.Bootstrap(M.ByQuery(metric))}, rows) for rows in runs]
    of_tables = [xu.Evaluator({"": M.Bootstrap(metric)}) for _ in runs]
    for evaluator, rows in zip(of_tables, runs, strict=True):
        evaluator.update(**table_of(rows), unit=np.arange(12))
    comparison = xu.compare(*of_rows)
    assert comparison["/a"] == pytest.approx(run(np.asarray, metric, **table_of(runs[0])))
    assert_same(dict(comparison), dict(xu.compare(*of_tables)), rtol=1e-12)
    other = fed({"": M.Bootstrap(M.ByQuery(metric))}, {**runs[1], "query": runs[1]["query"] + 1})
    with pytest.raises(ValueError, match="did not see the same units"):
        xu.compare(of_rows[0], other)


def test_masked_rows_and_a_saved_state(tmp_path):
    rows, metrics = rows_of(*random_run(1)), {"": M.ByQuery(M.NDCG(5))}
    rows["query"] = np.char.multiply("ü", 5 * rows["query"])  # of widths that grow
    kept = np.arange(len(rows["pred"])) % 4 > 0
    first = fed(metrics, take({**rows, "mask": kept}, slice(100)))
    xu.serialization.save(tmp_path / "state", first.state_dict())
    second = xu.Evaluator(metrics)
    second.load_state_dict(xu.serialization.load(tmp_path / "state"))
    second.update(**take({**rows, "mask": kept}, slice(100, None)))
    assert second.compute()[""] == pytest.approx(fed(metrics, take(rows, kept)).compute()[""])
    assert np.isnan(xu.Evaluator(metrics).compute()[""])


def test_one_long_query_does_not_widen_all_others():
    query = np.concatenate([np.arange(2000), np.full(50_000, 1000)])
    evaluator = fed(
        {"": M.ByQuery(M.HitRate())}, {"pred": query, "target": query % 2, "query": query}
    )
    tracemalloc.start()
    try:
        assert evaluator.compute()[""] == 0.5
        assert tracemalloc.get_traced_memory()[1] < 2e8  # one table would take 8e8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["interval", "bootstrap", "per_sample"])
def test_queries_of_very_different_sizes(name):
    rng, metric = np.random.default_rng(0), WRAPPERS[name](M.MAP(**AS_TREC_EVAL))
    query = np.repeat(np.arange(90), rng.choice([1, 30, 600], 90))
    pred, target = rng.integers(9, size=(2, len(query)))
    rows = {"pred": pred, "target": target // 7, "query": query, "document": np.arange(len(query))}
    units = {"unit": np.arange(90)} if name == "bootstrap" else {}
    expected = flat(run(np.asarray, metric, **table_of(rows), **units))
    assert_same(dict(fed({"": M.ByQuery(metric)}, rows).compute()), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "pieces", ["ab", "a\x7fé文\ud800\uffff😀", ["a" * 9, "😀" * 2, "\0b"]], ids=len
)
def test_ids_of_any_length_and_script_are_ordered_as_text(pieces):
    rng, pieces = np.random.default_rng(0), list(pieces)
    ids = ["".join(pieces[i] for i in rng.integers(len(pieces), size=n % 12)) for n in range(300)]
    ids = sorted(set(ids))
    query, document = np.nonzero(rng.random((len(ids), len(ids))) < 0.3)
    rows = {"pred": 0.0 * query, "target": rng.integers(2, size=len(query))}
    metric = M.PerSample(M.ByQuery(M.MAP(**AS_TREC_EVAL)))
    found, expected = (
        fed({"": metric}, {**rows, "query": names[query], "document": names[document]}).compute()
        for names in (np.array(ids), 1000 + np.arange(len(ids)))
    )
    np.testing.assert_array_equal(found[""], expected[""])


def test_a_score_below_float32s_range_ranks_above_what_was_not_retrieved():
    scores = np.array([[-1e300, -1e299, -np.inf, -3e38]])
    assert run(np.asarray, M.MRR(**AS_TREC_EVAL), scores, [[1, 0, 0, 0]]) == 1 / 3


ROWS = {"pred": [0.1, 0.2], "target": [0, 1], "query": ["a", "a"]}


@pytest.mark.parametrize(
    ("metric", "batches", "message"),
    [
        (M.MAP(ties="trec_eval"), [{}], "needs document"),
        (M.MAP(), [{"document": ["x", "x"]}], "query 'a' has the document 'x' more than once"),
        (M.MAP(), [{"document": [1, 2]}, {"document": ["3", "2"]}], "document '2' more than once"),
        (M.MAP(), [{"query": ["a", math.nan]}], "got nan: fill in missing values"),
        (M.MAP(), [{"document": [1, 2]}, {}], "pass it with every batch"),
        (M.MAP(), [{"weights": [1, 2]}], "rows of query 'a' differ in weights"),
        (M.Grouped(M.MAP(), 2), [{"group": [0, 1]}], "rows of query 'a' differ in group"),
        (M.Grouped(M.MAP(), 2), [{"group": [2, 2]}], "check num_groups"),
        (M.MAP(), [{"pred": [[0.1, 0.2]] * 2}], r"pred has shape \(2, 2\).*needs no ByQuery"),
        (M.MAP(), [{"target": [1]}], "one entry for each of the 2 rows"),
        (M.MAP(), [{"query": [0.5, 1.5]}], "integers or strings"),
        (M.MAP(), [{"target": [-1, 1]}], "negative or NaN relevance"),
        (M.MAE(), [], "takes a ranking metric"),
        (M.ByQuery(M.MAP()), [], "takes a ranking metric"),
    ],
)
def test_bad_rows(metric, batches, message):
    with pytest.raises(ValueError, match=f"^ByQuery: .*{message}"):
        evaluator = xu.Evaluator({"": M.ByQuery(metric)})
        for batch in batches:
            evaluator.update(**ROWS | batch)
        evaluator.compute()


@pytest.mark.parametrize("options", [{"ties": "first"}, {"retrieved_above": math.nan}], ids=str)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"^RPrecision: {next(iter(options))} must be"):
        M.RPrecision(**options)


def test_a_configuration_file_can_ask_for_trec_evals_numbers():
    made = M.create("by_query(map(ties=trec_eval, retrieved_above=-inf))")
    assert made == M.ByQuery(M.MAP(ties="trec_eval", retrieved_above=-math.inf))
