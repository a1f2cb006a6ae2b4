"""Every metric that measures on the host, with inputs and an outside reference."""

from collections import Counter
from functools import partial

import numpy as np
from sklearn import metrics as sk

from tests.metrics.language_table import LANGUAGE_HOST_TABLE
from tests.metrics.row import Row
from tests.metrics.text import tools
from tests.metrics.vision_table import VISION_HOST_TABLE
from xutils import metrics as M

WORDS = "the a cat cats dog sat on mat Running runs naïve 猫 12 , .".split()  # noqa: SIM905
TAGS = ["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def objects(samples):
    """An array, so that it can be indexed as the other table's inputs are."""
    return np.fromiter(samples, object)


def changed(rng, items, choices):
    return [str(rng.choice(choices)) if rng.random() < 0.2 else item for item in items]


def sentences(rng, n):
    said = [rng.choice(WORDS, rng.integers(3, 12)).tolist() for _ in range(n)]
    heard = [changed(rng, words[rng.integers(2) :], [*WORDS, "a dog", ""]) for words in said]
    return {"pred": objects(map(" ".join, heard)), "target": objects(map(" ".join, said))}


def with_references(rng, n):
    inputs = {k: objects(s.replace(" .", "\n") for s in v) for k, v in sentences(rng, n).items()}
    other = [" ".join(changed(rng, text.split(), WORDS)) for text in inputs["pred"]]
    references = [
        [a, b][: rng.integers(1, 3)] for a, b in zip(inputs["target"], other, strict=True)
    ]
    return {**inputs, "target": objects(references)}


def tagged(rng, n):
    target = [rng.choice(TAGS, rng.integers(3, 12)).tolist() for _ in range(n)]
    return {"pred": objects(changed(rng, tags, TAGS) for tags in target), "target": objects(target)}


def candidates(rng, n):
    query = objects(f"q{rank % 4}" for rank in rng.permutation(n))
    return {"pred": rng.integers(8, size=n) / 8, "target": rng.integers(3, size=n), "query": query}


def squad(pred, target):
    def words(text):
        return [word for word in text.lower().split() if word not in ("a", "the", ",", ".")]

    def scores(ours, answer):
        shared = (Counter(ours) & Counter(answer)).total()
        return ours == answer, shared and 2 / (len(ours) / shared + len(answer) / shared)

    pairs = zip(pred, target, strict=True)
    best = [np.max([scores(words(p), words(own)) for own in t], axis=0) for p, t in pairs]
    return dict(zip(("exact_match", "f1"), 100 * np.mean(best, axis=0), strict=True))


def ndcg_by_query(pred, target, query):
    return np.mean([sk.ndcg_score([target[query == q]], [pred[query == q]]) for q in set(query)])


TEXT_TABLE = [
    Row("wer", M.WER(details=True), sentences, tools.transcripts),
    Row("cer", M.CER(), sentences, lambda **texts: tools.transcripts(**texts, unit="cer")["cer"]),
    Row("bleu", M.BLEU(), with_references, partial(tools.translations, "BLEU")),
    Row("chrf", M.ChrF(2), with_references, partial(tools.translations, "CHRF", word_order=2)),
    Row("ter", M.TER(), with_references, partial(tools.translations, "TER")),
    Row("rouge", M.ROUGE(stem=True), with_references, partial(tools.summaries, stem=True)),
    Row("entity_f1", M.EntityF1(types=("PER",)), tagged, partial(tools.entities, types=("PER",))),
    Row("squad", M.SQuAD(), with_references, squad),
]
HOST_TABLE = [
    *TEXT_TABLE,
    *VISION_HOST_TABLE,
    *LANGUAGE_HOST_TABLE,
    Row("by_query", M.ByQuery(M.NDCG()), candidates, ndcg_by_query),
]
