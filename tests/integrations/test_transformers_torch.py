"""TransformersMetrics under Hugging Face's real Trainer, in one process."""

import json
import weakref

import pytest
import torch

from tests.integrations.samples import (
    METRICS,
    Stream,
    assert_compares_with_a_perfect_system,
    confusion,
    expected,
)
from xutils import metrics as M
from xutils.integrations import TransformersMetrics

pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from tests.integrations import transformers_runs as runs
from tests.integrations.transformers_runs import MODES, dataset, evaluated, trainer

FIRST, SECOND = range(22), range(22, 41)


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def holds(results, wanted):
    return {name: results[name] for name in wanted} == wanted


def test_each_dataset_and_call_has_its_own_results(mode, tmp_path):
    run = trainer(tmp_path, **mode)
    run.compute_metrics = metrics = TransformersMetrics(run, METRICS)
    results = run.evaluate({"a": dataset(FIRST), "b": dataset(SECOND)})
    assert holds(results, expected(FIRST, "eval_a_{}") | expected(SECOND, "eval_b_{}"))
    assert holds(run.evaluate(Stream(dataset(FIRST))), expected(FIRST, "eval_{}"))
    assert holds(run.predict(dataset(SECOND)).metrics, expected(SECOND, "test_{}"))
    assert metrics.report["confusion"].tolist() == confusion(SECOND)


def test_its_report_compares_with_an_evaluator(tmp_path):
    metrics = {"acc": M.Bootstrap(M.Accuracy())}
    report = evaluated(trainer(tmp_path), dataset(FIRST), metrics)
    assert_compares_with_a_perfect_system(report, metrics, FIRST)


def test_training_keeps_the_best_model_and_writes_its_log(tmp_path):
    often = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 2}
    run = trainer(tmp_path, eval_dataset=dataset(SECOND), metric_for_best_model="f1", **often)
    run.train_dataset, run.compute_metrics = dataset(FIRST), TransformersMetrics(run, METRICS)
    run.train()
    state = json.loads((tmp_path / "checkpoint-2/trainer_state.json").read_text())
    assert state["best_metric"] == expected(SECOND)["f1"]
    assert [holds(log, expected(SECOND, "eval_{}")) for log in state["log_history"]] == [True] * 2


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_an_interrupted_evaluation_leaves_nothing_behind(workers, tmp_path):
    loading = {"dataloader_num_workers": workers, "dataloader_persistent_workers": workers > 0}
    run = trainer(tmp_path, eval_dataset=dataset(FIRST), **loading)
    run.compute_metrics = TransformersMetrics(run, METRICS)
    for run.model.fails_at in (9, 17):
        with pytest.raises(OSError, match="interrupted"):
            run.evaluate()
    run.model.fails_at = None
    assert holds(run.evaluate(), expected(FIRST, "eval_{}"))


def test_no_logits_pile_up(tmp_path):
    given, alive = [], []

    def step(pred, target):
        given.append(weakref.ref(pred))
        alive.append(sum(logits() is not None for logits in given))
        return {"pred": pred, "target": target}

    evaluated(trainer(tmp_path), dataset(FIRST), step=step)
    assert alive == [1] * 6


def test_a_causal_language_model_is_shifted_and_its_padding_left_out(mode, tmp_path):
    run = trainer(tmp_path, runs.language_model(), collator=runs.padded, **mode)
    metrics = {"acc": M.Accuracy(), "perplexity": M.Perplexity()}
    report = evaluated(run, runs.texts(), metrics, shift=True)
    assert report == pytest.approx(runs.next_token_scores(), rel=1e-12)
    shifting = {"perplexity": M.Perplexity(shift=True)}
    by_itself = evaluated(run, runs.texts(), shifting, shift=False)
    assert by_itself["perplexity"] == pytest.approx(report["perplexity"])
    with pytest.raises(ValueError, match="shifted twice"):
        evaluated(run, runs.texts(), shifting, shift=True)
    with pytest.raises(ValueError, match="pass shift=True if"):
        evaluated(run, runs.texts(), metrics)


def test_a_step_gets_tensors_of_the_outputs_and_inputs(mode, tmp_path):
    def step(outputs, labels, inputs):
        assert torch.equal(outputs[1], inputs)
        return {"pred": outputs[0], "target": labels, "mask": inputs % 2 == 0}

    run = trainer(tmp_path, include_for_metrics=["inputs", "loss"], **mode)
    run.model.has_two_outputs = True
    assert holds(evaluated(run, dataset(FIRST), step=step), expected(FIRST[::2]))


def test_one_of_several_outputs_must_be_chosen(tmp_path):
    run = trainer(tmp_path)
    run.model.has_two_outputs = True
    with pytest.raises(ValueError, match="choose a part"):
        evaluated(run, dataset(FIRST))
    chosen = {"acc": M.Accuracy().on(pred=lambda outputs: outputs[0])}
    assert evaluated(run, dataset(FIRST), chosen) == {"acc": expected(FIRST)["acc"]}


def test_floats_of_minus_100_have_two_readings(tmp_path):
    run, metrics = trainer(tmp_path), {"least": M.Min().on(values="target")}
    samples = [{"index": 0, "labels": [1.0, -100.0, 2.0]}]
    with pytest.raises(ValueError, match="may be padding or a value"):
        evaluated(run, samples, metrics)
    report = evaluated(run, samples, metrics, step=lambda _, y: {"target": y, "mask": None})
    assert report == {"least": -100}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shift": True}, "integers of shape"), ({"step": lambda *both: both}, "must return a dict")],
)
def test_bad_options_are_named(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        evaluated(trainer(tmp_path), dataset(FIRST), **options)


def test_streaming_needs_the_trainers_own_prepared_loader(tmp_path):
    with pytest.raises(ValueError, match="must be Hugging Face's Trainer"):
        TransformersMetrics(METRICS, METRICS)
    run = trainer(tmp_path)
    run.get_eval_dataloader = lambda samples: torch.utils.data.DataLoader(samples, batch_size=4)
    with pytest.raises(ValueError, match="that accelerate prepared"):
        evaluated(run, dataset(FIRST))


@pytest.mark.parametrize("weighted", [False, True])
def test_predicted_tokens_give_their_accuracy(mode, weighted, tmp_path):
    def step(pred, target):
        return {"pred": pred, "target": target, "weights": torch.full((len(pred),), 2.0)}

    run = trainer(tmp_path, runs.language_model(), collator=runs.padded, **mode)
    run.preprocess_logits_for_metrics = lambda logits, _: logits.argmax(-1)
    metrics = {"acc": M.Accuracy(), "f1": M.F1(11, average="micro")}
    report = evaluated(run, runs.texts(), metrics, shift=True, step=step if weighted else None)
    wanted = runs.next_token_scores()["acc"]
    assert (report, report.samples) == (pytest.approx({"acc": wanted, "f1": wanted}), 11)


@pytest.fixture
def generating(mode, tmp_path):
    """A function that makes a Seq2SeqTrainer whose model copies its input."""

    def new(pad=0):
        options = {"predict_with_generate": True, "per_device_eval_batch_size": 2}
        model = runs.Copying(pad)
        return trainer(tmp_path, model, "Seq2SeqTrainer", runs.pairs(pad), **options, **mode)

    return new


def flattening(pred, target):
    return {"pred": pred.flatten(), "target": target.flatten()}


@pytest.mark.parametrize("step", [None, flattening])
def test_the_pad_tokens_of_generated_batches_do_not_count(generating, step):
    wrong = [([3, 4], [5, 6]), ([3], [7])]
    assert evaluated(generating(), wrong, {"acc": M.Accuracy()}, step=step) == {"acc": 0}


@pytest.mark.parametrize("pad", [0, runs.END])
def test_generated_tokens_are_compared_with_their_own_labels(generating, pad):
    texts = [([3, 4, 5], [3, 4, 5]), ([3], [3]), ([6] * 14, [6, 7]), ([4], [4])]
    samples = [([*source, runs.END], [*labels, runs.END]) for source, labels in texts]
    metrics = {"acc": M.Accuracy(), "exact": M.ExactMatch()}
    assert evaluated(generating(pad), samples, metrics) == {"acc": 9 / 11, "exact": 3 / 4}
    with pytest.raises(ValueError, match="drop shift=True"):
        evaluated(generating(pad), samples, metrics, shift=True)


def test_a_step_can_decode_generated_tokens_and_inputs(generating):
    def step(pred, target, inputs):
        texts = ["".join(" abcdefgh"[token] for token in row).strip() for row in [*pred, *inputs]]
        return {"values": [len(text) for text in texts[: len(pred)]], "lengths": (pred != 0).sum(1)}

    run = generating()
    run.args.include_for_metrics = ["inputs"]
    samples = [([3] * length, [3]) for length in (2, 4, 14, 18)]
    metrics = {"text": M.Mean(), "tokens": M.Mean().on(values="lengths")}
    assert evaluated(run, samples, metrics, step=step) == {"text": 9.5, "tokens": 9.5}


@pytest.mark.parametrize(
    ("name", "cure"), [("ce", False), ("eval_dev_ci/value", False), ("acc_loss", True)]
)
def test_a_trainer_that_would_keep_the_worst_checkpoint_is_refused(name, cure, tmp_path):
    metrics = METRICS | {"ci": M.Bootstrap(M.CrossEntropy()), "acc_loss": M.Accuracy()}
    options = {"metric_for_best_model": name, "eval_dataset": {"dev": dataset(FIRST)}}
    with pytest.raises(ValueError, match=f"greater_is_better={cure}"):
        TransformersMetrics(trainer(tmp_path, **options), metrics)
    run = trainer(tmp_path, **options, greater_is_better=cure)
    assert holds(evaluated(run, dataset(FIRST), metrics), expected(FIRST))
