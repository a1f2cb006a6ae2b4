"""Real systems' outputs, against the answers that the standard tools printed."""

import json

import pytest

import xutils as xu
from xutils import metrics as M


def lines(path):
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def loaded(path):
    return json.loads(path.read_bytes())


def fed(metrics, pred, target, batch_size=250):
    evaluator = xu.Evaluator(metrics)
    for start in range(0, len(pred), batch_size):
        evaluator.update(pred[start : start + batch_size], target[start : start + batch_size])
    return evaluator


def assert_reports(evaluator, expected):
    report = evaluator.compute()
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("system", ["rnnt.txt", "rnnt_lm.txt"])
def test_librispeech(data, system):
    answers = loaded(data / "asr/answers.json")[system]
    metrics = {"words": M.WER(details=True), "characters": M.CER(details=True)}
    expected = {f"{name}/{key}": n for name in metrics for key, n in answers[name].items()}
    expected |= {f"words/{key}": answers[key] for key in ("wer", "mer", "wil", "wip")}
    evaluator = fed(metrics, lines(data / "asr" / system), lines(data / "asr/ref.txt"))
    assert_reports(evaluator, {**expected, "characters/cer": answers["cer"]})


@pytest.mark.parametrize("system", ["Online-B.txt", "Online-W.txt"])
@pytest.mark.parametrize("references", ["A", "B", "all"])
def test_wmt(data, system, references):
    answers = loaded(data / "mt/answers.json")["systems"][system]
    files = [lines(data / f"mt/ref.{own}.txt") for own in references.replace("all", "AB")]
    known = {"num_references": len(files)}
    metrics = {
        "bleu": M.BLEU(**known),
        "bleu_intl": M.BLEU("intl", **known),
        "chrf": M.ChrF(**known),
        "chrf++": M.ChrF(2, **known),
        "ter": M.TER(**known),
    }
    metrics = {f"{n}-{references}": m for n, m in metrics.items() if f"{n}-{references}" in answers}
    evaluator = fed(metrics, lines(data / "mt" / system), list(zip(*files, strict=True)))
    assert_reports(evaluator, {name: answers[name]["score"] for name in metrics})
    for name, metric in metrics.items():
        assert metric.signature.startswith(answers[name]["signature"].partition("version")[0])


@pytest.mark.parametrize("method", ["auto", "percentile"])
def test_compare_agrees_with_sacrebleus_paired_bootstrap(data, method):
    answers = loaded(data / "mt/answers.json")["paired_bootstrap"]
    metrics = {"bleu": M.Bootstrap(M.BLEU(), 4000, method=method)}
    systems = ("Online-B.txt", "Online-W.txt")
    a, b = (fed(metrics, lines(data / "mt" / s), lines(data / "mt/ref.A.txt")) for s in systems)
    for evaluator, system in zip((a, b), systems, strict=True):
        report = evaluator.compute()
        assert report["bleu/value"] == pytest.approx(answers[system]["score"], rel=1e-13)
        half_width = (report["bleu/high"] - report["bleu/low"]) / 2
        assert half_width == pytest.approx(answers[system]["ci"], rel=0.1)
    comparison = xu.compare(a, b)
    assert comparison["bleu/low"] < comparison["bleu/difference"] < comparison["bleu/high"] < 0
    # Its p-value has one tail. Of 1,000 resamples, 12 lie there, give or take 7.
    assert comparison["bleu/p_value"] / 2 == pytest.approx(
        answers[systems[1]]["p_value"], abs=0.007
    )


@pytest.mark.parametrize("system", ["bart", "t5_11b"])
@pytest.mark.parametrize("stem", [False, True])
def test_cnn_dailymail(data, system, stem):
    texts = loaded(data / "rouge/summaries.json")[system]
    answers = loaded(data / "rouge/answers.json")[system][f"use_stemmer={stem}"]
    evaluator = fed({"": M.ROUGE(stem)}, texts["hypotheses"], texts["references"], 30)
    assert_reports(evaluator, {f"/{key}": own["fmeasure"] for key, own in answers.items()})


@pytest.mark.parametrize("system", ["uh_ritual.txt", "spinningbytes.txt", "mic-cis.txt"])
@pytest.mark.parametrize("mode", ["default", "strict_iob2"])
def test_wnut(data, system, mode):
    answers = loaded(data / "ner/answers.json")[system][mode]
    types = [name for name in answers if not name.endswith(" avg")]
    pred, target = ([own.split() for own in lines(data / "ner" / f)] for f in (system, "gold.txt"))
    expected = {
        f"{prefix}/{key.removesuffix('-score')}": answers[name][key]
        for name, prefix in {"micro avg": "", **{name: f"/{name}" for name in types}}.items()
        for key in ("precision", "recall", "f1-score")
    }
    assert_reports(fed({"": M.EntityF1(mode != "default", types=types)}, pred, target), expected)


@pytest.mark.parametrize("system", ["bert.json", "logistic.json"])
def test_squad(data, system):
    gold, given, answers = (
        loaded(data / "squad" / f) for f in ("gold.json", system, "answers.json")
    )
    evaluator = fed({"": M.SQuAD()}, [given.get(key, "") for key in gold], list(gold.values()))
    assert_reports(evaluator, {f"/{key}": answers[system][key] for key in ("exact_match", "f1")})
