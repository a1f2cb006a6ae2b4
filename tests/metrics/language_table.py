"""The table's rows for the metrics of language models."""

from collections import Counter
from math import comb

import numpy as np
from scipy import special, stats
from sklearn.metrics.pairwise import cosine_similarity

from tests.metrics import references as ref
from tests.metrics.inputs import coarse
from tests.metrics.row import Row
from xutils import metrics as M


def texts(rng, n):
    """Logits, and labels that begin with a start token."""
    target = rng.integers(0, 5, (n, 4)) * (np.arange(4) > 0)
    return {"pred": coarse(rng.normal(size=(n, 4, 5))), "target": target}


def sized_texts(rng, n):
    return {**texts(rng, n), "num_bytes": rng.integers(3, 20, n)}


def saved_tokens(rng, n):
    return {"pred": coarse(-3 * rng.random((n, 4)) - 0.1), "target": rng.integers(0, 5, (n, 4))}


def two_models(rng, n):
    pred, target = coarse(rng.normal(size=(2, n, 4, 5)))
    labels = rng.integers(0, 5, (n, 4)) * (np.arange(4) > 0)  # each row has the start token 0
    return {"pred": pred, "target": target, "labels": labels}


def attempts(rng, n):
    return {"values": (rng.random((n, 6)) < rng.random((n, 1))).astype(int)}


def questions(rng, n):
    pred = coarse(-3 * rng.random((n, 4)) - 0.25, 4)  # with ties
    return {"pred": pred, "target": rng.integers(4, size=n), "lengths": rng.integers(1, 4, (n, 4))}


def embedded(rng, n):
    inputs = {
        side: coarse(rng.normal(size=(n, size, 3)) + 1)
        for side, size in (("pred", 5), ("target", 6))
    }
    for side, size in (("pred", 5), ("target", 6)):
        inputs[f"{side}_mask"] = (np.arange(size) < rng.integers(3, size + 1, (n, 1))).astype(int)
    return inputs


def votes(rng, n):
    choices = np.array(["4", "12", "0.5", None], object)
    answers = (rng.choice(choices, rng.integers(1, 7)).tolist() for _ in range(n))
    return {"pred": np.fromiter(answers, object), "target": rng.choice(choices[:3], n)}


def next_token_losses(pred, target):
    return ref.cross_entropy(pred[:, :-1], target[:, 1:])


def next_token_divergence(pred, target, labels):
    each = stats.entropy(special.softmax(target, -1), special.softmax(pred, -1), axis=-1)
    return each[:, :-1][labels[:, 1:] != 2].mean()


def pass_at(values, k, all_pass=False):
    """With Python's exact integers."""
    counts = [(len(row), int(sum(row))) for row in values]
    ways = [
        (comb(c, k) if all_pass else comb(n, k) - comb(n - c, k), comb(n, k)) for n, c in counts
    ]
    return np.mean([good / every for good, every in ways])


def multiple_choice(pred, target, lengths):
    each = {
        "accuracy": pred,
        "normalized": [np.divide(*x) for x in zip(pred, lengths, strict=True)],
    }
    return {key: np.mean(np.equal([*map(np.argmax, x)], target)) for key, x in each.items()}


def bert_score(pred, target, pred_mask, target_mask):
    scores = []
    for ours, theirs, is_ours, is_theirs in zip(pred, target, pred_mask, target_mask, strict=True):
        cosines = cosine_similarity(ours[is_ours == 1], theirs[is_theirs == 1])
        precision, recall = cosines.max(1)[1:-1].mean(), cosines.max(0)[1:-1].mean()
        is_defined = precision * recall > 0
        scores.append((precision, recall, is_defined * 2 / (1 / precision + 1 / recall)))
    return dict(zip(("precision", "recall", "f1"), np.mean(scores, axis=0), strict=True))


def majority_vote(pred, target):
    """The mean over every order in which a tie could be broken."""
    scores = []
    for answers, true in zip(pred, target, strict=True):
        counts = Counter(answer for answer in answers if answer is not None)
        winners = [answer for answer in counts if counts[answer] == max(counts.values())]
        scores.append(np.mean([answer == true for answer in winners or [None]]))
    return np.mean(scores)


LANGUAGE_TABLE = [
    Row(
        "perplexity-shift",
        M.Perplexity(shift=True),
        texts,
        lambda pred, target: np.exp(next_token_losses(pred, target).mean()),
        degree=None,
    ),
    Row(
        "perplexity-saved",
        M.Perplexity(token_log_probs=True),
        saved_tokens,
        lambda pred, target: np.exp(-pred.mean()),
        degree=None,
    ),
    Row(
        "accuracy-shift",
        M.Accuracy(shift=True),
        texts,
        lambda pred, target: np.mean(pred[:, :-1].argmax(-1) == target[:, 1:]),
    ),
    Row(
        "bits_per_byte",
        M.BitsPerByte(shift=True),
        sized_texts,
        lambda pred, target, num_bytes: (
            next_token_losses(pred, target).sum() / np.log(2) / num_bytes.sum()
        ),
        degree=None,
    ),
    Row(
        "kl_divergence-tokens",
        M.KLDivergence(from_logits=True, log_target=True, ignore_index=2, shift=True),
        two_models,
        next_token_divergence,
        degree=None,
    ),
    Row(
        "pass_at_k",
        M.PassAtK((1, 3)),
        attempts,
        lambda values: {f"pass@{k}": pass_at(values, k) for k in (1, 3)},
    ),
    Row("pass_at_k-all", M.PassAtK(2, True), attempts, lambda values: pass_at(values, 2, True)),
    Row("multiple_choice", M.MultipleChoice(), questions, multiple_choice, degree=None),
    Row("bert_score", M.BERTScore(), embedded, bert_score, degree=None),
]
LANGUAGE_HOST_TABLE = [Row("majority_vote", M.MajorityVote(), votes, majority_vote)]
