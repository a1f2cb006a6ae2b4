"""A causal model's labels that were not shifted raise an error, and valid inputs do not."""

import inspect
import textwrap
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import xutils as xu
from tests.metrics.helpers import assert_same, on, reported, run
from xutils import metrics as M
from xutils._engine import plan_of

FORGOTTEN = "predicts the next label better than its own.*shift=True"
KINDS = [M.Perplexity, M.CrossEntropy, M.Accuracy]

# A model of the next character, which is about the weakest language model in use.
TEXT = np.frombuffer(" ".join(inspect.getsource(textwrap).split()).encode(), np.uint8).astype(int)
COUNTS = np.full((128, 128), 0.01)
np.add.at(COUNTS, (TEXT[600:-1], TEXT[601:]), 1)
IDS = TEXT[:600].reshape(12, 50)
LOGITS = np.float32(np.log(COUNTS))[IDS]
CHANCES = special.softmax(LOGITS, -1)


def losses(logits, labels):
    return -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)


@pytest.mark.parametrize("kind", [*KINDS[:2], partial(M.Accuracy, top_k=3)])
def test_a_forgotten_shift_is_refused_and_sliced_labels_are_not(backend, kind):
    with pytest.raises(ValueError, match=FORGOTTEN):
        reported(kind(), on(backend, {"pred": LOGITS, "target": IDS}))
    sliced = reported(kind(), on(backend, {"pred": LOGITS[:, :-1], "target": IDS[:, 1:]}))
    assert_same(sliced, reported(kind(shift=True), {"pred": LOGITS, "target": IDS}), rtol=1e-5)


@pytest.mark.parametrize(
    "metric, batch",
    [
        (M.BitsPerByte(), {"pred": LOGITS, "num_bytes": np.full(12, 50)}),
        (M.Perplexity(from_logits=False), {"pred": CHANCES}),
        (M.Accuracy(top_k=(1, 5)), {"pred": CHANCES}),
        (M.Accuracy(), {"pred": COUNTS.argmax(-1)[TEXT[None]], "target": TEXT[None]}),
        (M.Accuracy(), {"pred": COUNTS[TEXT[None]], "target": TEXT[None]}),
        (M.CrossEntropy(class_axis=1), {"pred": np.moveaxis(LOGITS, -1, 1)}),
        (M.Perplexity(), {"pred": LOGITS.reshape(600, -1), "target": IDS.ravel()}),
        (M.CrossEntropy(), {"pred": np.tile(LOGITS.reshape(600, -1), 32), "target": IDS.ravel()}),
        (M.Bootstrap(M.Grouped(M.Perplexity(), 2)), {"pred": LOGITS, "group": np.arange(12) % 2}),
    ],
    ids=[
        "bytes",
        "chances",
        "top-k",
        "tokens",
        "top-1",
        "axis",
        "flat",
        "flat-vocabulary",
        "wrapped",
    ],
)
def test_a_forgotten_shift_is_refused_in_each_form_of_input(backend, metric, batch):
    with pytest.raises(ValueError, match=FORGOTTEN):
        reported(metric, on(backend, {"target": IDS} | batch))


def test_padding_does_not_hide_a_forgotten_shift():
    logits, ids = np.pad(LOGITS, [(0, 0), (0, 99), (0, 0)]), np.pad(IDS, [(0, 0), (0, 99)])
    for hidden in ({"mask": ids > 0}, {"weights": ids / 2}, {"target": np.where(ids, ids, -100)}):
        with pytest.raises(ValueError, match=FORGOTTEN):
            reported(M.Perplexity(ignore_index=-100), {"pred": logits, "target": ids} | hidden)


def test_padding_that_is_not_even_masked_does_not_hide_it_among_tokens():
    logits, ids = np.pad(LOGITS, [(0, 0), (0, 99), (0, 4000)]), np.pad(IDS, [(0, 0), (0, 99)])
    with pytest.raises(ValueError, match=FORGOTTEN):
        run(np.asarray, M.Perplexity(), logits, ids)


def test_the_evidence_of_small_batches_adds_up_and_a_stated_shift_loads_the_state():
    evaluator, stated = (xu.Evaluator({"nll": M.CrossEntropy(shift=x)}) for x in (None, False))
    for logits, ids in zip(LOGITS.reshape(60, 1, 10, -1), IDS.reshape(60, 1, 10), strict=True):
        evaluator.update(logits, ids)
    with pytest.raises(ValueError, match=FORGOTTEN):
        evaluator.compute()
    stated.load_state_dict(evaluator.state_dict())
    assert stated.compute()["nll"] == pytest.approx(losses(LOGITS, IDS).mean())


def test_a_stored_state_without_the_votes_loads_and_goes_on_as_it_did():
    old, loaded = (xu.Evaluator({"nll": M.CrossEntropy(shift=x)}) for x in (False, None))
    old.update(LOGITS[:6], IDS[:6])
    state = old.state_dict()
    del state["fields"]["nll"]["votes_shift"]
    loaded.load_state_dict(state)
    loaded.update(LOGITS[6:], IDS[6:])
    assert loaded.compute()["nll"] == pytest.approx(losses(LOGITS, IDS).mean())


@pytest.mark.parametrize("scale", [0.02, 1, 30])
def test_an_untrained_model_is_not_refused(scale):
    for seed in range(10):
        logits = scale * np.random.default_rng(seed).normal(size=COUNTS.shape)[IDS]
        assert_same(run(np.asarray, M.CrossEntropy(), logits, IDS), losses(logits, IDS).mean())
        tokens = logits.argmax(-1)
        assert_same(run(np.asarray, M.Accuracy(), tokens, IDS), (tokens == IDS).mean())


def test_a_model_that_echoes_its_input_is_not_refused_between_separators():
    rng = np.random.default_rng(0)
    ids = np.where(np.arange(32) % 2, 10, rng.integers(0, 10, (128, 32)))  # "3,7,1,..."
    logits, labels = (9 * np.eye(11) + (np.arange(11) < 10) / 2)[ids[:, :-1]], ids[:, 1:]
    assert_same(run(np.asarray, M.CrossEntropy(), logits, labels), losses(logits, labels).mean())
    assert run(np.asarray, M.Accuracy(), logits, labels) == 0


def test_boundaries_of_segments_that_are_predicted_early_are_not_refused():
    frames = np.arange(4000).reshape(10, 400)
    target, early = frames // 5 % 7, (frames + 1) // 5 % 7
    for pred in (early, 9.0 * np.eye(7)[early]):
        assert_same(run(np.asarray, M.Accuracy(), pred, target), 0.8)


def test_random_votes_seldom_raise_however_many_they_are():
    rule = plan_of(M.Perplexity()).ambiguities["votes_shift"]
    votes = np.arange(1, 5000)
    needed = np.ceil(rule.margin + rule.share * (votes - rule.margin))
    assert stats.binom.sf(needed - 1, votes, 0.5).max() < 1e-5


@pytest.mark.torch
@pytest.mark.slow
def test_a_real_model_in_bfloat16_is_refused_only_if_it_is_trained_and_unshifted():
    import torch

    transformers, name = pytest.importorskip("transformers"), "distilbert/distilgpt2"
    trained = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    torch.manual_seed(0)
    untrained = type(trained)(trained.config).eval()
    text = " ".join(inspect.getdoc(textwrap.TextWrapper).split())
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        logits, guesses = (model(ids).logits.bfloat16() for model in (trained, untrained))

    for kind, pred in [*((kind, logits) for kind in KINDS), (M.Accuracy, logits.argmax(-1))]:
        with pytest.raises(ValueError, match=FORGOTTEN):
            reported(kind(), {"pred": pred, "target": ids})
    for pred in (logits, guesses):
        expected = torch.nn.functional.cross_entropy(pred[0, :-1].float(), ids[0, 1:])
        found = reported(M.CrossEntropy(), {"pred": pred[:, :-1], "target": ids[:, 1:]})
        assert found[""] == pytest.approx(expected.item(), rel=1e-5)
