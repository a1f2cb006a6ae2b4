"""BERTScore against the `bert-score` package, and on texts that it was not made for."""

from collections import defaultdict

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, fed, on, reported, run
from tests.metrics.language_table import embedded
from xutils import metrics as M

KEYS = ("precision", "recall", "f1")
INPUTS = embedded(np.random.default_rng(0), 12)
EACH = M.PerSample(M.BERTScore())


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("idf", [False, True])
def test_a_real_encoder_gives_the_packages_scores(idf):
    import torch

    transformers, tool = (pytest.importorskip(x) for x in ("transformers", "bert_score.utils"))
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    texts = {
        "pred": ["A cat sat down.", "It rains", "The train to the coast left an hour late."],
        "target": ["The cat is sitting on a mat.", "Prices fell again.", "The train was late."],
    }
    weights = defaultdict(lambda: 1.0, {tokenizer.cls_token_id: 0, tokenizer.sep_token_id: 0})
    weights = tool.get_idf_dict(texts["target"], tokenizer, nthreads=0) if idf else weights
    pair = texts["target"], texts["pred"]
    expected = tool.bert_cos_score_idf(model, *pair, tokenizer, weights, device="cpu")
    batch = {}
    for side in texts:
        tokens = tokenizer(texts[side], padding=True, return_tensors="pt")
        with torch.no_grad():
            batch[side] = model(**tokens).last_hidden_state
        batch[f"{side}_mask"] = tokens.attention_mask
        if idf:
            batch[f"{side}_weights"] = [[weights[i] for i in x] for x in tokens.input_ids.tolist()]
    assert_same(reported(EACH, batch), {f"/{k}": x for k, x in zip(KEYS, expected.T, strict=True)})


@pytest.mark.torch
@pytest.mark.parametrize("is_weighted", [False, True])
def test_equals_the_package_on_the_same_embeddings_with_empty_texts(backend, is_weighted):
    import torch

    greedy_cos_idf = pytest.importorskip("bert_score.utils").greedy_cos_idf
    rng, batch, theirs = np.random.default_rng(0), {}, []
    for side, lengths in (("target", [9, 2, 5, 3, 2]), ("pred", [4, 7, 2, 3, 2])):
        places, lengths = np.arange(max(lengths)), np.array(lengths)[:, None]
        weights = np.float32((places > 0) & (places < lengths - 1))
        if is_weighted:
            weights = batch[f"{side}_weights"] = weights * np.float32(rng.random(weights.shape))
        batch[side] = np.float32(rng.normal(size=(5, len(places), 64)) + 0.7)
        batch[f"{side}_mask"] = places < lengths
        theirs += map(torch.tensor, (batch[side], batch[f"{side}_mask"], weights))
    expected = dict(zip(KEYS, greedy_cos_idf(*theirs), strict=True))
    assert expected["f1"].count_nonzero() == 2
    assert_same(run(backend, EACH, **batch), expected)


def test_padding_on_either_side_has_no_effect_even_on_negative_cosines(backend):
    pred = np.array([[[1.0, 0.0]] * 3, [[1.0, 1.0]] * 3])
    target, real = np.array([[[-1.0, 0.0]] * 3, [[0.0, 2.0]] * 3]), np.ones((2, 3), bool)
    for pad in ((0, 2), (2, 0)):
        sides = [np.pad(x, [(0, 0), pad, (0, 0)], constant_values=np.nan) for x in (pred, target)]
        masks = dict.fromkeys(("pred_mask", "target_mask"), np.pad(real, [(0, 0), pad]))
        assert_same(run(backend, EACH, *sides, **masks), dict.fromkeys(KEYS, (-1, 0.5**0.5)))


def test_a_text_without_tokens_scores_0_and_a_nan_spreads(backend):
    batch = {name: array[:2].copy() for name, array in INPUTS.items()}
    batch["pred_mask"][0], batch["pred"][1, 1, 0] = 0, np.nan
    metric = M.PerSample(M.BERTScore(special_tokens=False))
    assert_same(run(backend, metric, **batch), dict.fromkeys(KEYS, (0, np.nan)))


def test_large_float16_embeddings_do_not_overflow(backend):
    halves = {side: np.float16(4096 * INPUTS[side]) for side in ("pred", "target")}
    found = reported(M.BERTScore(), on(backend, INPUTS | halves))
    assert_same(found, reported(M.BERTScore(), INPUTS))


def test_systems_are_paired_although_their_references_round_differently():
    again = INPUTS | {"target": INPUTS["target"] + np.float32(1e-6)}
    a, b = (fed(M.Bootstrap(M.BERTScore()), batch) for batch in (INPUTS, again))
    assert xu.compare(a, b)["/f1/difference"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pred_mask": None}, "needs pred_mask"),
        ({"pred_mask": INPUTS["target_mask"]}, "a flag for each token"),
        ({"pred_mask": 1e4 * (INPUTS["pred_mask"] - 1)}, "neither 0 nor 1"),
        ({"pred": INPUTS["pred"][:, 0]}, r"\(texts, tokens, features\)"),
        ({"pred": INPUTS["pred"][..., :2]}, "equally many texts and features"),
        ({"pred_weights": INPUTS["pred_mask"]}, "pred_weights and target_weights"),
        (
            {"pred_weights": -INPUTS["pred_mask"], "target_weights": INPUTS["target_mask"]},
            "12 texts have pred_weights or target_weights that are negative",
        ),
    ],
)
def test_bad_inputs_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        reported(M.BERTScore(), INPUTS | change)
