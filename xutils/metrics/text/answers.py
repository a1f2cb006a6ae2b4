"""Scores of answers to questions, as SQuAD's official script computes them."""

import re
import string
from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, SampleMean, built_in
from xutils._util import InputError, check_choice
from xutils.backend import Array
from xutils.metrics._common.host_samples import as_list
from xutils.metrics.text import _tokenizer_checks as checks
from xutils.metrics.text._inputs import references_of, score_table, text_of
from xutils.metrics.text._ngrams import f_measure, matches
from xutils.metrics.text._scripts import is_not_latin, spaced_out, to_nfc, without_punctuation

_KEYS = ("exact_match", "f1")
_ARTICLES = ("a", "an", "the")
_ARTICLE = re.compile(rf"\b(?:{'|'.join(_ARTICLES)})\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ZERO_WIDTH_SPACE = "\u200b"  # Khmer and Thai may separate words with it


@built_in("squad")
class SQuAD(SampleMean):
    """SQuAD's `exact_match` and `f1` of answers to questions, from 0 to 100.

    Answers are lowercased, and lose their punctuation and the articles a, an and the. Then
    `exact_match = 100 * mean(pred == answer)`, and
    `f1 = 100 * mean(2 * shared words / (words of pred + words of answer))`.

    Each target is a string or a list of answers. With several answers, the best score counts.

    Reference: Rajpurkar et al., "SQuAD: 100,000+ Questions for Machine Comprehension of Text",
    2016. It equals the official evaluation script.

    Args:
        unanswerable: Whether to follow SQuAD 2.0 instead of 1.1: a question may have an empty
            list of answers, and then "" is the right prediction.
        tokenize: "ascii" drops ASCII punctuation and splits at whitespace, as the official script
            does. "unicode" normalizes both sides to NFC and drops the punctuation of any script. In
            a script without spaces, it makes each letter a token. None acts as "ascii", but raises
            an error for a corpus in a script other than Latin.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"squad": M.SQuAD()})
    >>> evaluator.update(["the Alps", "1912"], [["Alps"], ["in May 1912"]])
    >>> evaluator.compute()
    {'squad/exact_match': 50.0, 'squad/f1': 75.0}
    """

    _: KW_ONLY
    unanswerable: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "ascii"})

    higher_is_better = True
    measures_on_host = True
    is_fraction = True

    def check_options(self) -> None:
        check_choice("tokenize", self.tokenize, (None, "ascii", "unicode"))

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return 100 * mean

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        problem = "are not in the Latin script, and SQuAD's rules are made for English"
        advice = 'Pass tokenize="unicode"; or "ascii" to apply the English rules anyway'
        explicit = self.tokenize is not None
        return checks.script(problem, advice, explicit) | checks.nfc("ascii", explicit)

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        table = score_table(batch, pred, target, len(_KEYS) + 2, self._score_question)
        table = checks.split_votes(batch, table, checks.SCRIPT, checks.NFC)
        return dict(zip(_KEYS, table.T, strict=True))

    def _score_question(self, pred: Any, target: Any) -> tuple[float, ...]:
        text, no_answer = text_of("pred", pred), as_list(target) in ([], ())
        if no_answer and not self.unanswerable:
            raise InputError("a question has no answer: for SQuAD 2.0, pass unanswerable=True")
        answers = [] if no_answer else references_of(target)
        votes = False, False
        if not (text.isascii() and all(map(str.isascii, answers))):
            votes = any(map(is_not_latin, answers)), checks.mixes_forms(text, answers)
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
        if text.isascii() and text.replace(" ", "").isalnum():  # a shortcut for most answers
            return [word for word in text.split() if word not in _ARTICLES]
        text = text.translate(_NO_PUNCTUATION)
        if self.tokenize != "unicode":
            return _ARTICLE.sub(" ", text).split()
        kept = without_punctuation(to_nfc(text))
        words = spaced_out(kept.replace(_ZERO_WIDTH_SPACE, " ")).split()
        return [word for word in words if word not in _ARTICLES]
