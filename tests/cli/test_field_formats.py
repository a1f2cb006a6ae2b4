"""Each field's own files give its standard tool's numbers, and none is scored as plain text."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from tests.cli.command import printed, refusal, rows_of, run, scores


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return name


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def warned(*arguments):
    result = run("score", *arguments, "--json")
    return json.loads(result.stdout), result.stderr


STRUCTURED = {
    "kaldi": ("utt1 a b c\nutt2 d e f\n", "--format kaldi"),
    "librispeech": ("1089-134686-0000 HE HOPED\n", "--format kaldi"),
    "sclite": ("a b c (s1_1)\nd e f (s1_2)\n", "ends each line with an id"),
    "jsonl": ('{"text": "a b"}\n{"text": "c d"}\n', "--format jsonl"),
    "json": ('[\n "a b",\n "c d"\n]\n', "--format json"),
    "tsv": ("a b\tc d\ne f\tg h\n", "name its column"),
    "csv": ("name,text\nfirst,a b c\n", "name its column"),
    "matrix": ("1.5e-01 8.5e-01\n0.25 0.75\n", "save it as .npy"),
    "sgml": ('<refset setid="x">\n<seg id="1">a b</seg>\n', "markup"),
    "subtitles": ("1\n00:00:01,000 --> 00:00:02,000\na b\n", "subtitles"),
}


@pytest.mark.parametrize("kind", STRUCTURED)
def test_structure_in_a_text_file_is_refused_until_a_flag_chooses(kind):
    text, cure = STRUCTURED[kind]
    write("a.txt", text)
    assert cure in refusal("score", "a.txt", "a.txt", "-m", "wer")
    assert scores("a.txt", "a.txt", "-m", "wer", "--format", "lines") == {"wer": 0}


@pytest.mark.parametrize(
    "text",
    [
        "Yes, it is\nNo, it is not\n",
        "1984 was a year\n",
        "[noise] a b\n<unk> c\n",
        "1,000 men\n2 more\nall\n",
        '"Yes, it is"\n"No, it is not"\n"Why"\n',
        "text\ncall\ntext\n",
    ],
)
def test_prose_is_not_taken_for_structure(text):
    assert scores(write("a.txt", text), "a.txt", "-m", "wer") == {"wer": 0}


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
def test_text_in_a_table_is_scored_by_its_column(name):
    pred, true = ["the cat sat on it, too", ""], ["the cat sat on it, too", "a dog"]
    write("t.jsonl", json_lines({"hyp": p, "ref": t} for p, t in zip(pred, true, strict=True)))
    write("t.csv", f'hyp,ref\n"{pred[0]}","{true[0]}"\n"",{true[1]}\n')
    assert "--pred-column" in refusal("score", name, name, "-m", "wer")
    found = scores(
        name, "--pred-column", "hyp", "--target-column", "ref", "-m", "wer", "-m", "bleu"
    )
    expected = {"wer": jiwer.wer(true, pred), "bleu": sacrebleu.corpus_bleu(pred, [true]).score}
    assert found == pytest.approx(expected)


def test_references_may_be_a_list_or_one_text():
    records = [{"hyp": "a b c d", "ref": ["x y", "a b c d"]}, {"hyp": "e f g h", "ref": "e f g x"}]
    flags = (
        write("t.jsonl", json_lines(records)),
        "--pred-column",
        "hyp",
        "--target-column",
        "ref",
    )
    tool = sacrebleu.corpus_bleu(["a b c d", "e f g h"], [["x y", "e f g x"], ["a b c d", None]])
    assert scores(*flags, "-m", "bleu")["bleu"] == pytest.approx(tool.score)
    assert "up to 2 values a row" in refusal("score", *flags, "-m", "wer")


@pytest.mark.parametrize("line", ["a b\rc d", "a b \rc d", "a b c d\r"])
def test_a_stray_carriage_return_ends_no_line(line):
    write("pred", f"x y\n{line}\nz\n")
    assert scores("pred", write("true", "x y\na b c d\nz\n"), "-m", "cer") == {"cer": 0}


def test_kaldis_lines_are_joined_by_id():
    flags = ("hyp", write("text", "utt1 a b c\nutt2\td e f\n"), "--format", "kaldi", "-m")
    write("hyp", "utt2 D, e x\n\nutt1 a b c.\n")
    assert scores(*flags, "wer(lowercase=true, no_punct=true)")["wer"] == pytest.approx(1 / 6)
    write("hyp", "utt2\nutt1 a b c\n")
    assert scores(*flags, "wer")["wer"] == 0.5
    write("hyp", "utt1 a b c\n\nutt3 d\nutt2 e\n")
    assert "hyp, row 2 (line 3): the id 'utt3' is not in text" in refusal("score", *flags, "wer")
    write("hyp.csv", "utt,text\nutt2,d e x\nutt1,a b c\n")
    flags = ("hyp.csv", "text", "--id", "utt", "--format", "csv", "--format", "kaldi")
    assert scores(*flags, "-m", "wer")["wer"] == pytest.approx(1 / 6)


def test_a_folder_has_a_text_in_each_file():
    pred, true = "the dog ran\nthe cat sat", "the cat sat\nthe dog ran off"
    for name, text in {
        "p/1_hyp.txt": pred,
        "p/2_hyp.txt": "",
        "t/1.txt": true,
        "t/2.txt": "a",
    }.items():
        write(name, text.replace("\n", "\r\n\r\n") + "\n")
    assert "--pred-suffix _hyp" in refusal("score", "p", "t", "-m", "wer")
    found = scores("p", "t", "--pred-suffix", "_hyp", "-m", "wer", "-m", "rouge", "--csv", "o.csv")
    flat = [text.replace("\n", " ") for text in (true, pred)]
    assert found["wer"] == pytest.approx(jiwer.wer([flat[0], "a"], [flat[1], ""]))
    tool = RougeScorer(["rougeLsum"]).score(true, pred)["rougeLsum"].fmeasure
    assert found["rouge/rougeLsum"] == pytest.approx(tool / 2)
    assert [row["id"] for row in rows_of("o.csv")] == ["1_hyp.txt", "2_hyp.txt"]


def test_a_format_does_not_let_a_folders_ids_count_as_words():
    write("p/1.txt", "utt1 a b c\nutt2 d e x\n")
    write("t/1.txt", "utt1 a b c\nutt2 d e f\n")
    assert "join each folder's files" in refusal("score", "p", "t", "-mwer", "--format", "kaldi")


def test_only_squads_own_predictions_may_lack_an_id():
    files = write("hyp", "q1 x\n"), write("true", "q1 x\nq2 y\n")
    assert "the id 'q2' is not in" in refusal("score", *files, "-m", "squad", "--format", "kaldi")


PRED_TAGS, TRUE_TAGS = "B-PER O O B-LOC", "B-PER I-PER O B-LOC"


@pytest.mark.parametrize("word", ["", "Paris ", "#\t"])
def test_conlls_columns_have_a_token_a_line(word):
    for name, tags in (("pred", PRED_TAGS), ("true", TRUE_TAGS)):
        write(name, "".join(f"{word}{tag}\n" for tag in tags.split()))
    assert "--format conll" in refusal("score", "pred", "true", "-m", "entity_f1")
    assert scores("pred", "true", "-m", "entity_f1", "--format", "conll")["entity_f1/f1"] == 0.5


def test_one_conll_file_ends_in_the_true_and_the_predicted_tag():
    write("t.conll", "-DOCSTART- O O\n\n# sent_id = 1\na B-X B-X\nb O B-Y\n \n\nc B-X I-X\n")
    found = scores("t.conll", "-m", "entity_f1")
    assert (found["entity_f1/precision"], found["entity_f1/recall"]) == pytest.approx((2 / 3, 1))
    flags = ("t.conll", "-m", "entity_f1", "--target-column", "3", "--pred-column")
    assert scores(*flags, "2")["entity_f1/precision"] == 1
    assert "line 4: it has no column 4" in refusal("score", *flags, "4")


def squad(answers):
    questions = [{"id": key, "answers": [{"text": x} for x in own]} for key, own in answers.items()]
    return json.dumps({"version": "v2.0", "data": [{"paragraphs": [{"qas": questions}]}]})


def test_a_question_without_a_prediction_scores_zero():
    write("dev.json", squad({"a": ["x y", "z"], "b": [], "c": [], "d": ["w"]}))
    write("pred.json", json.dumps({"b": "", "a": "z", "other": "w"}))
    found, warnings = warned("pred.json", "dev.json", "-m", "squad(unanswerable=true)")
    assert found == {"squad/exact_match": 50, "squad/f1": 50}
    assert "does not answer 2 questions" in warnings and "left out 1 answer" in warnings
    write("pred.json", json.dumps({"other": "w"}))
    assert "the id 'a' is not in" in refusal("score", "pred.json", "dev.json", "-m", "squad")


def harness_log(name, right, filters=("none",)):
    records = [
        {"doc_id": i, "target": "1", "filtered_resps": [str(ok)], "filter": own, "acc": float(ok)}
        for place, own in enumerate(filters)
        for i, ok in sorted(
            {i: ok * (1 - place) for i, ok in right.items()}.items(), key=lambda x: x[1]
        )
    ]
    return write(name, json_lines(records))


def test_logs_of_the_evaluation_harness_pair_by_document():
    right = {i: int(i % 3 > 0) for i in range(30)}
    harness_log("a.jsonl", right)
    harness_log("b.jsonl", right | {0: 1, 3: 1})
    found = scores("a.jsonl", "--pred-column", "acc", "-m", "mean", "--compare", "b.jsonl")
    # McNemar's exact test of two gains and no loss.
    assert (found["mean/difference"], found["mean/p_value"]) == pytest.approx((2 / 30, 0.5))
    flags = ("--pred-column", "filtered_resps", "--target-column", "target", "-m", "exact_match")
    assert scores("a.jsonl", *flags)["exact_match"] == pytest.approx(2 / 3)


def test_logs_of_other_documents_are_not_compared():
    for name, documents in (("a.jsonl", "xyz"), ("b.jsonl", "xyz"), ("c.jsonl", "xyw")):
        records = (
            {"doc_id": i, "doc_hash": own, "filtered_resps": [""], "acc": i % 2}
            for i, own in enumerate(documents)
        )
        write(name, json_lines(records))
    flags = ("a.jsonl", "--pred-column", "acc", "-m", "mean", "--compare")
    assert scores(*flags, "b.jsonl")["mean/difference"] == 0
    assert "c.jsonl, row 3: 'doc_hash' is 'w', but 'z'" in refusal("score", *flags, "c.jsonl")


def test_a_logs_filters_are_not_pooled():
    flags = (harness_log("a.jsonl", {0: 1, 1: 0}, ("strict", "flexible")), "--pred-column", "acc")
    assert "--group filter" in refusal("score", *flags, "-m", "mean")
    assert scores(*flags, "-m", "mean", "--group", "filter") == {
        "mean/strict": 0.5,
        "mean/flexible": 0,
    }


def trec_files(seed):
    rng = np.random.default_rng(seed)

    def drawn(queries, count):
        return {
            f"q{query}": {f"d{i}": int(rng.integers(-1, 3)) for i in rng.permutation(30)[:count]}
            for query in queries
        }

    run, judged = drawn(range(1, 12), 12), drawn(range(10), 15)
    lines = [f"{q}\tQ0  {d} 1 {x} me\r\n" for q, own in run.items() for d, x in own.items()]
    write("run.tsv", "".join(rng.permutation(lines)) + "\n")
    write("qrels", "".join(f"{q} 0 {d} {x}\n" for q, own in judged.items() for d, x in own.items()))
    return run, judged


def test_a_run_scores_as_in_trec_eval_and_an_unanswered_query_zero():
    pytrec_eval = pytest.importorskip("pytrec_eval")
    run, judged = trec_files(0)
    each = pytrec_eval.RelevanceEvaluator(judged, {"map", "ndcg_cut.5"}).evaluate(run)
    found, warnings = warned("run.tsv", "qrels", "-m", "map", "-m", "ndcg(5)", "--csv", "o.csv")
    totals = [sum(own[key] for own in each.values()) for key in ("map", "ndcg_cut_5")]
    assert list(found.values()) == pytest.approx([total / 10 for total in totals])
    assert "does not answer 1 judged query" in warnings and "left out 2 queries" in warnings
    by_query = {row["query"]: float(row["map"]) for row in rows_of("o.csv")}
    assert by_query == pytest.approx({"q0": 0} | {key: own["map"] for key, own in each.items()})


def test_beirs_judgements_have_a_header():
    write("test.tsv", "query-id\tcorpus-id\tscore\nq1\td2\t1\n")
    write("run", "q1 Q0 d1 1 2 me\nq1 Q0 d2 2 1 me\n")
    assert scores("run", "test.tsv", "-m", "mrr") == {"mrr": 0.5}


def test_two_runs_pair_by_query():
    trec_files(1)
    Path("run.tsv").rename("other")
    trec_files(0)
    alone = [warned(name, "qrels", "-m", "mrr")[0]["mrr"] for name in ("run.tsv", "other")]
    found, _ = warned("run.tsv", "qrels", "-m", "mrr", "--compare", "other")
    assert [found["mrr/a"], found["mrr/b"]] == pytest.approx(alone) and 0 < found[
        "mrr/p_value"
    ] <= 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q1 0 d1 1\n", "run, line 1: 'q1 0 d1 1' is not 'query Q0 document rank score tag'"),
        ("\nq1 Q0 d1 1 nan me\n", "run, line 2"),
        ("q1 Q0 d1 1 2 me\nq1 Q0 d1 2 1 me\n", "line 2: query 'q1' has 'd1' twice"),
        ("1 Q0 d1 1 2 me\n", "answers no query"),
    ],
    ids=["swapped", "nan", "twice", "other ids"],
)
def test_a_bad_run_is_named(text, cause):
    assert cause in refusal("score", write("run", text), write("qrels", "q1 0 d1 1\n"), "-m", "map")


@pytest.mark.parametrize("system", ["bert.json", "logistic.json"])
def test_squads_leaderboard(data, system):
    expected = json.loads((data / "squad/answers.json").read_text())[system]
    found, _ = warned(data / "squad" / system, data / "squad/gold.json", "-m", "squad")
    assert found == pytest.approx({f"squad/{key}": expected[key] for key in ("exact_match", "f1")})


def test_nists_run(data):
    names = {
        "map": "map",
        "mrr": "recip_rank",
        "ndcg(10)": "ndcg_cut_10",
        "precision_at_k(5)": "P_5",
    }
    for expected in json.loads((data / "trec/answers.json").read_text())["results"]:
        files = [data / "trec" / expected[key] for key in ("run", "qrels")]
        found = scores(*files, *[f"-m{name}" for name in names])
        assert list(found.values()) == pytest.approx([expected["all"][x] for x in names.values()])
    assert "3 queries" in printed("score", *files, "-m", "map")


def test_wnuts_systems(data):
    expected = json.loads((data / "ner/answers.json").read_text())["uh_ritual.txt"]["default"]
    found = scores(data / "ner/uh_ritual.txt", data / "ner/gold.txt", "-m", "entity_f1")
    assert found["entity_f1/f1"] == pytest.approx(expected["micro avg"]["f1-score"])
