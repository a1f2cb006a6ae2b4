"""ROUGE, as Google's rouge-score computes it."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, SampleMean, built_in
from xutils._util import InputError, one_of, require
from xutils.backend import Array
from xutils.metrics.text._ngrams import f_measure, matches, word_ngrams
from xutils.metrics.text._reading import references_of, table_of, text_of
from xutils.metrics.text._scripts import needs_more_than_ascii, words_of
from xutils.metrics.text._subsequences import places_of_longest_common
from xutils.metrics.text._unreadable import (
    SCRIPT,
    SPELLING,
    differs_in_spelling,
    of_script,
    of_spelling,
    without_votes,
)

_KEYS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_WORD = re.compile("[a-z0-9]+")
_LONGEST_UNSTEMMED = 3

Sentences = list[list[str]]


@built_in("rouge")
@dataclass(frozen=True)
class ROUGE(SampleMean):
    """`rouge1`, `rouge2`, `rougeL` and `rougeLsum`: mean F-measures, from 0 to 1.

    Each target is a string, or a list of references, of which each score takes its best. For
    `rougeLsum`, a newline ends a sentence.

    Args:
        stem: Whether to apply NLTK's Porter stemmer, as most papers do.
        tokenize: "ascii" is rouge-score's tokenizer, which keeps only a to z and the digits.
            "unicode" keeps the letters of any script, and in one without spaces each letter is a
            token. Or a function from a line to its tokens. By default it is "ascii", and a corpus
            that this cannot read is an error.

    >>> metric = ROUGE(stem=True)
    >>> state = metric.update(metric.init(), ["Cats sleep."], ["A cat sleeps."])
    >>> float(metric.compute(state)["rouge1"])
    0.8
    """

    stem: bool = False
    _: KW_ONLY
    tokenize: str | Callable[[str], Iterable[str]] | None = field(
        default=None, metadata={READ_AS: "ascii"}
    )

    measures_on_host = True
    is_fraction = True

    def check_options(self) -> None:
        one_of("stem", self.stem, (False, True))
        if self.tokenize not in (None, "ascii", "unicode") and not callable(self.tokenize):
            raise InputError(
                f'tokenize must be "ascii", "unicode" or a function, got {self.tokenize!r:.60}'
            )
        require("rapidfuzz", "text")
        if self.stem:
            _stemmer()

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        problem = "are in a language with letters beyond a to z, which rouge-score drops"
        cure = 'Pass tokenize="unicode" or a function; or "ascii" to drop them all the same'
        is_stated = self.tokenize is not None
        return of_script(problem, cure, is_stated) | of_spelling("ascii", is_stated)

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        def best(pred: Any, target: Any) -> list[float]:
            text, references = text_of("pred", pred), references_of(target)
            summary = self._sentences(text)
            each = [_f_measures(summary, self._sentences(own)) for own in references]
            is_foreign = any(map(needs_more_than_ascii, references))
            votes = is_foreign, differs_in_spelling(text, references)
            return [*map(max, zip(*each, strict=True)), *votes]

        table = table_of(batch, pred, target, len(_KEYS) + 2, best)
        return dict(zip(_KEYS, without_votes(batch, table, SCRIPT, SPELLING).T, strict=True))

    def _sentences(self, text: str) -> Sentences:
        sentences = [words for line in text.split("\n") if line and (words := self._words(line))]
        return [list(map(_stemmer(), words)) for words in sentences] if self.stem else sentences

    def _words(self, line: str) -> list[str]:
        if not callable(self.tokenize):
            return (words_of if self.tokenize == "unicode" else _WORD.findall)(line.lower())
        tokens = self.tokenize(line)
        if isinstance(tokens, Iterable) and not isinstance(tokens, (str, Mapping)):
            tokens = list(tokens)
            if all(isinstance(token, str) for token in tokens):
                return tokens
        raise InputError(
            f"tokenize must give a list of strings, as str.split does, got {tokens!r:.60}"
        )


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
