"""ROUGE, as Google's rouge-score computes it."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xutils._engine import Batch, SampleMean, built_in
from xutils._util import one_of, require
from xutils.backend import Array
from xutils.metrics.text._ngrams import f_measure, matches, word_ngrams
from xutils.metrics.text._reading import references_of, table_of, text_of
from xutils.metrics.text._subsequences import places_of_longest_common

_KEYS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_WORD = re.compile("[a-z0-9]+")
_LONGEST_UNSTEMMED = 3

Sentences = list[list[str]]


@built_in("rouge")
@dataclass(frozen=True)
class ROUGE(SampleMean):
    """`rouge1`, `rouge2`, `rougeL` and `rougeLsum`: mean F-measures, from 0 to 1.

    Each target is a string, or a list of references, of which each score takes its best. Only a to
    z and the digits count. For `rougeLsum`, a newline ends a sentence.

    Args:
        stem: Whether to apply NLTK's Porter stemmer, as most papers do.

    >>> metric = ROUGE(stem=True)
    >>> state = metric.update(metric.init(), ["Cats sleep."], ["A cat sleeps."])
    >>> float(metric.compute(state)["rouge1"])
    0.8
    """

    stem: bool = False

    measures_on_host = True
    is_fraction = True

    def check_options(self) -> None:
        one_of("stem", self.stem, (False, True))
        require("rapidfuzz", "text")
        if self.stem:
            _stemmer()

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        def best(pred: Any, target: Any) -> list[float]:
            summary = self._sentences(text_of("pred", pred))
            each = [_f_measures(summary, self._sentences(own)) for own in references_of(target)]
            return [max(scores) for scores in zip(*each, strict=True)]

        return dict(zip(_KEYS, table_of(batch, pred, target, len(_KEYS), best).T, strict=True))

    def _sentences(self, text: str) -> Sentences:
        sentences = [words for line in text.lower().split("\n") if (words := _WORD.findall(line))]
        return [list(map(_stemmer(), words)) for words in sentences] if self.stem else sentences


@functools.cache
def _stemmer() -> Callable[[str], str]:
    stem = require("nltk.stem.porter", "text").PorterStemmer().stem
    return functools.lru_cache(2**16)(lambda w: stem(w) if len(w) > _LONGEST_UNSTEMMED else w)


def _f_measures(summary: Sentences, reference: Sentences) -> list[float]:
    from rapidfuzz.distance.LCSseq import similarity

    words, true = (list(itertools.chain.from_iterable(text)) for text in (summary, reference))
    of_ngrams = [
        f_measure(matches(own, theirs), len(own), len(theirs))
        for own, theirs in zip(word_ngrams(words, 2), word_ngrams(true, 2), strict=True)
    ]
    longest = united = similarity(words, true)
    if len(summary) > 1 or len(reference) > 1:
        found = [
            sentence[place]
            for sentence in reference
            for place in set().union(*[places_of_longest_common(sentence, own) for own in summary])
        ]
        united = matches(found, words)
    return [*of_ngrams, *[f_measure(n, len(words), len(true)) for n in (longest, united)]]
