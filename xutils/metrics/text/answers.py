"""Scores of answers to questions, as SQuAD's official script computes them."""

import re
import string
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, SampleMean, built_in
from xutils._util import InputError, one_of
from xutils.backend import Array
from xutils.metrics.text._ngrams import f_measure, matches
from xutils.metrics.text._reading import as_list, references_of, table_of, text_of
from xutils.metrics.text._scripts import composed, is_not_latin, spaced_out, without_punctuation
from xutils.metrics.text._unreadable import (
    SCRIPT,
    SPELLING,
    differs_in_spelling,
    of_script,
    of_spelling,
    without_votes,
)

_KEYS = ("exact_match", "f1")
_ARTICLES = ("a", "an", "the")
_ARTICLE = re.compile(rf"\b(?:{'|'.join(_ARTICLES)})\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ZERO_WIDTH_SPACE = "\u200b"  # which may part the words of Khmer and Thai


@built_in("squad")
@dataclass(frozen=True)
class SQuAD(SampleMean):
    """`exact_match` and `f1`, from 0 to 100. Each target is a string, or a list of answers.

    Args:
        unanswerable: Follows the script of SQuAD 2.0, and not 1.1: a question may have an empty
            list of answers, and then "" is the right prediction.
        tokenize: "ascii" is the script's own: it drops ASCII punctuation and splits at whitespace.
            "unicode" drops any punctuation, and in a script without spaces each letter is a token.
            By default it is "ascii", and a corpus that is not in the Latin script is an error.

    >>> metric = SQuAD()
    >>> state = metric.update(metric.init(), ["the Alps", "1912"], [["Alps"], ["in May 1912"]])
    >>> {key: float(value) for key, value in metric.compute(state).items()}
    {'exact_match': 50.0, 'f1': 75.0}
    """

    _: KW_ONLY
    unanswerable: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "ascii"})

    measures_on_host = True
    is_fraction = True

    def check_options(self) -> None:
        one_of("tokenize", self.tokenize, (None, "ascii", "unicode"))

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return 100 * mean

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        problem = "are not in the Latin script, and SQuAD's rules are made for English"
        cure = 'Pass tokenize="unicode"; or "ascii" to follow those rules all the same'
        is_stated = self.tokenize is not None
        return of_script(problem, cure, is_stated) | of_spelling("ascii", is_stated)

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        table = table_of(batch, pred, target, len(_KEYS) + 2, self._of_question)
        return dict(zip(_KEYS, without_votes(batch, table, SCRIPT, SPELLING).T, strict=True))

    def _of_question(self, pred: Any, target: Any) -> tuple[float, ...]:
        text, has_none = text_of("pred", pred), as_list(target) in ([], ())
        if has_none and not self.unanswerable:
            raise InputError("a question has no answer: for SQuAD 2.0, pass unanswerable=True")
        answers = [] if has_none else references_of(target)
        votes = False, False
        if not (text.isascii() and all(map(str.isascii, answers))):
            votes = any(map(is_not_latin, answers)), differs_in_spelling(text, answers)
        return *self._scores(self._words(text), list(map(self._words, answers))), *votes

    def _scores(self, words: list[str], answers: list[list[str]]) -> tuple[float, float]:
        if self.unanswerable and not (answers := [answer for answer in answers if answer]):
            return not words, not words
        if words and words in answers:
            return True, 1.0
        scores = [f_measure(matches(words, answer), len(words), len(answer)) for answer in answers]
        return words in answers, max(scores)

    def _words(self, text: str) -> list[str]:
        text = text.lower()
        if text.isascii() and text.replace(" ", "").isalnum():  # as most answers are
            return [word for word in text.split() if word not in _ARTICLES]
        text = text.translate(_NO_PUNCTUATION)
        if self.tokenize != "unicode":
            return _ARTICLE.sub(" ", text).split()
        kept = without_punctuation(composed(text))
        words = spaced_out(kept.replace(_ZERO_WIDTH_SPACE, " ")).split()
        return [word for word in words if word not in _ARTICLES]
