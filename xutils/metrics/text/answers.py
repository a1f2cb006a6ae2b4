"""Scores of answers to questions, as SQuAD's official script computes them."""

import re
import string
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Batch, SampleMean, built_in
from xutils._util import InputError
from xutils.backend import Array
from xutils.metrics.text._ngrams import f_measure, matches
from xutils.metrics.text._reading import as_list, references_of, table_of, text_of

_KEYS = ("exact_match", "f1")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@built_in("squad")
@dataclass(frozen=True)
class SQuAD(SampleMean):
    """`exact_match` and `f1`, from 0 to 100. Each target is a string, or a list of answers.

    Args:
        unanswerable: Follows the script of SQuAD 2.0, and not 1.1: a question may have an empty
            list of answers, and then "" is the right prediction.

    >>> metric = SQuAD()
    >>> state = metric.update(metric.init(), ["the Alps", "1912"], [["Alps"], ["in May 1912"]])
    >>> {key: float(value) for key, value in metric.compute(state).items()}
    {'exact_match': 50.0, 'f1': 75.0}
    """

    _: KW_ONLY
    unanswerable: bool = False

    measures_on_host = True
    is_fraction = True

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return 100 * mean

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        table = table_of(batch, pred, target, len(_KEYS), self._of_question)
        return dict(zip(_KEYS, table.T, strict=True))

    def _of_question(self, pred: Any, target: Any) -> tuple[float, float]:
        words, has_none = _words(text_of("pred", pred)), as_list(target) in ([], ())
        if has_none and not self.unanswerable:
            raise InputError("a question has no answer: for SQuAD 2.0, pass unanswerable=True")
        answers = [] if has_none else [_words(answer) for answer in references_of(target)]
        if self.unanswerable and not (answers := [answer for answer in answers if answer]):
            return not words, not words
        scores = [f_measure(matches(words, answer), len(words), len(answer)) for answer in answers]
        return words in answers, max(scores)


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
