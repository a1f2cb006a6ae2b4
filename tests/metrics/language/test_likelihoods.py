"""Shifted labels, saved log-probabilities and bits per byte."""

import numpy as np
import pytest
from scipy import special

import xutils as xu
from tests.metrics.helpers import assert_same, fed, on, reported, run
from xutils import metrics as M
from xutils._engine import plan_of

rng = np.random.default_rng(0)
LOGITS = np.float32(rng.normal(size=(12, 6, 9)))
IDS = rng.integers(1, 9, (12, 6)) * (np.arange(6) > 0)  # each row has the start token 0
IS_REAL = np.arange(6) < rng.integers(2, 7, (12, 1))
LABELS = np.where(IS_REAL, IDS, -100)
LOGS = np.take_along_axis(special.log_softmax(LOGITS[:, :-1], -1), IDS[:, 1:, None], -1)[..., 0]
SCORED = IS_REAL[:, 1:]
TOKEN_BYTES = rng.integers(1, 6, 9)[IDS]
ROW_BYTES = (TOKEN_BYTES[:, 1:] * SCORED).sum(1)
BITS = -LOGS[SCORED].sum() / np.log(2) / ROW_BYTES.sum()


@pytest.mark.parametrize("kind", [M.Perplexity, M.CrossEntropy, M.Accuracy])
def test_a_shift_equals_slicing_every_input_of_tokens(backend, kind):
    by_token = {
        "target": LABELS,
        "mask": np.random.default_rng(1).random(IDS.shape) < 0.8,
        "weights": TOKEN_BYTES / 2,
        "group": np.arange(IDS.size).reshape(IDS.shape) // 2 % 2,
        "unit": np.arange(IDS.size).reshape(IDS.shape) // 3,
    }
    by_token["mask"][:, 3:5] = False, True  # with a hole, no row looks padded on the left
    logits = LOGITS.copy()
    logits[:, -1] = np.nan  # the last position predicts nothing

    def wrapped(**options):
        return M.Bootstrap(M.Grouped(kind(ignore_index=-100, **options), 2), 16)

    sliced = {name: array[:, 1:] for name, array in by_token.items()} | {"pred": logits[:, :-1]}
    found = reported(wrapped(shift=True), on(backend, by_token | {"pred": logits}))
    assert_same(found, reported(wrapped(), sliced), rtol=1e-4)


@pytest.mark.torch
def test_a_shift_gives_the_loss_of_a_hugging_face_model():
    import torch

    loss_of = pytest.importorskip("transformers.loss.loss_utils").ForCausalLMLoss
    logits, labels = torch.tensor(LOGITS).bfloat16(), torch.tensor(LABELS)
    found = reported(
        M.CrossEntropy(shift=True, ignore_index=-100), {"pred": logits, "target": labels}
    )
    assert found[""] == pytest.approx(loss_of(logits, labels, 9).item())


def test_a_shift_takes_probabilities_another_class_axis_and_predicted_tokens():
    chances, expected = special.softmax(LOGITS, -1), np.exp(-LOGS.mean())
    chances[:, -1] = 7
    assert_same(
        run(np.asarray, M.Perplexity(shift=True, from_logits=False), chances, IDS), expected
    )
    moved = np.moveaxis(LOGITS, -1, 1)
    assert_same(run(np.asarray, M.Perplexity(shift=True, class_axis=1), moved, IDS), expected)
    hits = LOGITS.argmax(-1)[:, :-1] == IDS[:, 1:]
    assert_same(run(np.asarray, M.Accuracy(shift=True), LOGITS.argmax(-1), IDS), hits.mean())


def test_only_scored_labels_are_checked():
    labels = IDS.copy()
    labels[:, 0] = 99
    assert_same(run(np.asarray, M.CrossEntropy(shift=True), LOGITS, labels), -LOGS.mean())
    labels[3, -1] = 99
    with pytest.raises(ValueError, match="1 labels are not valid"):
        run(np.asarray, M.CrossEntropy(shift=True), LOGITS, labels)


@pytest.mark.parametrize(
    ("pred", "target"),
    [(LOGITS[0], IDS[0]), (LOGITS[:, :-1], IDS), (LOGITS, np.eye(9)[IDS])],
    ids=["flat", "sliced", "one-hot"],
)
@pytest.mark.parametrize("kind", [M.Perplexity, M.Accuracy])
def test_a_shift_needs_whole_sequences_of_labels(kind, pred, target):
    with pytest.raises(ValueError, match=r"shift=True needs .* neither flatten nor slice"):
        run(np.asarray, kind(shift=True), pred, target)


def test_a_masked_prompt_predicts_its_answer_but_left_padding_is_refused(backend):
    mask = np.broadcast_to(np.arange(6) >= 3, IDS.shape)
    assert_same(
        run(backend, M.CrossEntropy(shift=True), LOGITS, IDS, mask=mask), -LOGS[:, 2:].mean()
    )
    with pytest.raises(ValueError, match=r"padded on the left.*pad on the right"):
        run(backend, M.CrossEntropy(shift=True), LOGITS, np.where(mask, IDS, 8), mask=mask)
    cured = np.where(np.arange(6) > 3, IDS, -100)
    found = run(backend, M.CrossEntropy(shift=True, ignore_index=-100), LOGITS, cured, mask=mask)
    assert_same(found, -LOGS[:, 3:].mean())


def test_a_caller_can_see_through_wrappers_that_a_metric_shifts():
    for kind in (M.Perplexity, M.CrossEntropy, M.BitsPerByte, M.Accuracy, M.KLDivergence):
        for shift in (False, True):
            assert (
                plan_of(M.Bootstrap(M.Grouped(kind(shift=shift), 2))).inputs.shifts_labels is shift
            )


def test_saved_log_probabilities_in_each_form(backend):
    rows = [row[kept] for row, kept in zip(LOGS, SCORED, strict=True)]
    padded, expected = backend(np.where(SCORED, LOGS, np.nan)), {"": np.exp(-LOGS[SCORED].mean())}
    for options, batch in [
        ({}, {"pred": [row.tolist() for row in rows]}),
        ({}, {"pred": [*map(backend, rows)]}),
        ({}, {"pred": backend(np.concatenate(rows))}),
        ({}, {"pred": padded, "mask": SCORED}),
        ({"ignore_index": -100}, {"pred": padded, "target": LABELS[:, 1:]}),
    ]:
        assert_same(reported(M.Perplexity(token_log_probs=True, **options), batch), expected)
    bits = reported(M.BitsPerByte(token_log_probs=True), {"pred": rows, "num_bytes": ROW_BYTES})
    assert_same(bits, {"": BITS})


def test_an_impossible_token_is_infinite_and_a_nan_stays():
    metric = M.Perplexity(token_log_probs=True)
    assert run(np.asarray, metric, [[-1.0, -np.inf]]) == np.inf
    assert np.isnan(run(np.asarray, metric, [[-1.0, np.nan]]))


@pytest.mark.parametrize(
    ("options", "batch", "message"),
    [
        ({}, {"pred": -LOGS}, "60 tokens have a positive log-probability"),
        ({}, {"pred": LOGITS}, "one value for each true token"),
        ({}, {"pred": LOGITS, "target": IDS}, "one value for each true token"),
        ({}, {"pred": LOGS, "target": LABELS[:, 1:]}, "ignore_index="),
        ({}, {"pred": [[None, -1.0], [None]]}, r"list of numbers, got \[None, -1.0\]"),
        ({"ignore_index": -100}, {"pred": LOGS}, "needs target"),
        ({"shift": True}, {"pred": LOGS}, "shift does not apply"),
    ],
)
def test_mistaken_log_probabilities_are_refused(options, batch, message):
    with pytest.raises(ValueError, match=message):
        reported(M.Perplexity(token_log_probs=True, **options), batch)


def test_logits_still_need_labels():
    with pytest.raises(ValueError, match="needs target"):
        reported(M.Perplexity(), {"pred": LOGITS})


@pytest.mark.parametrize("num_bytes", [ROW_BYTES, TOKEN_BYTES], ids=["rows", "tokens"])
def test_bits_per_byte_counts_only_the_bytes_of_what_is_scored(backend, num_bytes):
    # The added rows are padding, and a text of which only the first token is there.
    labels = np.concatenate([LABELS, [[-100] * 6, [0] + [-100] * 5]])
    logits, sizes = (np.concatenate([x, x[:2]]) for x in (LOGITS, num_bytes))
    ignoring, masking = M.BitsPerByte(shift=True, ignore_index=-100), M.BitsPerByte(shift=True)
    assert_same(run(backend, ignoring, logits, labels, num_bytes=sizes), BITS)
    assert_same(run(backend, masking, logits, labels, num_bytes=sizes, mask=labels >= 0), BITS)


def test_bytes_that_may_include_an_unscored_first_word_are_refused(backend):
    labels, metric = LABELS.copy(), M.BitsPerByte(shift=True, ignore_index=-100)
    labels[5, 0] = 4
    batch = {"pred": LOGITS, "target": labels, "num_bytes": ROW_BYTES}
    one_by_one = [on(backend, {k: x[[row]] for k, x in batch.items()}) for row in (4, 5)]
    with pytest.raises(ValueError, match=r"start with different tokens.*start token"):
        reported(metric, *one_by_one)
    hidden = np.where(np.arange(6) > 0, labels, -100)
    for cure in ({"num_bytes": TOKEN_BYTES}, {"mask": hidden >= 0}, {"target": hidden}):
        assert_same(reported(metric, batch | cure), {"": BITS})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_bytes": 90}, "a number for each row"),
        ({"num_bytes": -ROW_BYTES}, "12 values of num_bytes are negative"),
        ({"weights": TOKEN_BYTES}, "weights has an entry for each token, so num_bytes needs one"),
    ],
)
def test_bad_bytes_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        reported(M.BitsPerByte(), {"pred": LOGITS, "target": IDS, "num_bytes": ROW_BYTES} | change)


def test_models_with_different_tokenizers_are_paired_by_their_bytes():
    metric = M.Bootstrap(M.BitsPerByte())
    a = fed(metric, {"pred": LOGITS, "target": IDS, "num_bytes": ROW_BYTES})
    other = {"pred": LOGITS[:, :4, :5], "target": IDS[:, :4] % 5}
    b, elsewhere = (fed(metric, other | {"num_bytes": x}) for x in (ROW_BYTES, ROW_BYTES + 1))
    difference = b.compute()["/value"] - a.compute()["/value"]
    assert xu.compare(a, b)["/difference"] == pytest.approx(difference)
    with pytest.raises(ValueError, match="samples"):
        xu.compare(a, elsewhere)


@pytest.mark.parametrize("kind", [M.Perplexity, M.Accuracy])
def test_left_padding_that_only_the_labels_show_is_refused(backend, kind):
    metric = kind(shift=True, ignore_index=-100)
    labels = np.where(np.arange(6) >= np.arange(12)[:, None] % 3, IDS, -100)
    with pytest.raises(ValueError, match=r"padded on the left.*set labels\[:, 0\]"):
        run(backend, metric, LOGITS, labels)
    labels[:, 0] = -100  # now they are prompts
    expected = run(backend, kind(ignore_index=-100), LOGITS[:, :-1], labels[:, 1:])
    assert_same(run(backend, metric, LOGITS, labels), expected)


@pytest.mark.parametrize("longest_padding", [1, 2])
def test_short_left_padding_under_a_mask_is_refused(backend, longest_padding):
    metric = M.CrossEntropy(shift=True)
    mask = np.arange(6) >= np.arange(12)[:, None] % (longest_padding + 1)
    labels = np.where(mask, IDS, 8)
    for also_on_the_right in (mask, mask & (np.arange(6) < 5)):
        with pytest.raises(ValueError, match=r"padded on the left.*mask\[:, 0\]"):
            run(backend, metric, LOGITS, labels, mask=also_on_the_right)
    mask[:, 0] = False  # now they are prompts
    assert_same(run(backend, metric, LOGITS, labels, mask=mask), -LOGS[mask[:, 1:]].mean())


def test_evaluate_does_not_score_a_tokenizers_padding(backend):
    inputs = {"logits": backend(LOGITS), "attention_mask": backend(IS_REAL)}
    metrics, ids = {"": M.Bootstrap(M.CrossEntropy(shift=True))}, backend(IDS)

    def step(model, batch):
        return {"pred": batch["logits"], "target": batch["ids"]}

    def masked(model, batch):
        return {**step(model, batch), "mask": batch["attention_mask"]}

    with pytest.raises(ValueError, match="has an attention_mask, but the metrics got no mask"):
        xu.evaluate(lambda x: x, [{**inputs, "ids": ids}], metrics, step=step)
    with pytest.raises(ValueError, match="has an attention_mask"):
        xu.evaluate(lambda logits, attention_mask: logits, [(inputs, ids)], metrics)
    found = xu.evaluate(lambda x: x, [{**inputs, "ids": ids}], metrics, step=masked)
    assert found["/value"] == pytest.approx(-LOGS[SCORED].mean())


def test_the_interval_of_a_perplexity_is_that_of_its_cross_entropy():
    rows = [[-2.0] * 10, [-3.0] * 8, [-4.0] * 6, [-5.0] * 6, [-7.0] * 4, [-8.0] * 2]
    perplexity, entropy = (
        reported(M.Bootstrap(kind(token_log_probs=True)), {"pred": rows})
        for kind in (M.Perplexity, M.CrossEntropy)
    )
    for key in perplexity:
        if key.endswith(("low", "high")):
            assert np.log(perplexity[key]) == pytest.approx(entropy[key])
            assert perplexity[key] > 2
