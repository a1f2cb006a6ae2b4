"""Scores of translations from 0 to 100, as sacrebleu computes them."""

import functools
import string
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from xutils._engine import READ_AS, Ambiguity, Batch, built_in
from xutils._util import InputError, one_of, require, whole_number
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE, PERCENTAGE
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics.text._ngrams import Grams, matches, ngrams, word_ngrams
from xutils.metrics.text._reading import references_of, table_of, text_of
from xutils.metrics.text._scripts import is_unspaced
from xutils.metrics.text._shifts import edits_with_shifts
from xutils.metrics.text._unreadable import (
    SCRIPT,
    SPELLING,
    UNSPACED,
    differs_in_spelling,
    of_script,
    of_spelling,
    without_votes,
)

_WORD_ORDERS, _CHARACTER_ORDERS, _BETA = 4, 6, 2
_TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")


@functools.cache
def _sacrebleu(name: str, **options: Any) -> Any:
    """Its metric of that name, which knows the tokenizer and the signature."""
    return getattr(require("sacrebleu", "text"), name)(references=[[""]], **options)


@dataclass(frozen=True)
class _Translation(CorpusMetric):
    """A score against one or more references for each sample.

    Args:
        num_references: How many each sample must have. Only then can `signature` tell.
    """

    _: KW_ONLY
    num_references: int | None = None

    measures_on_host = True

    @property
    def signature(self) -> str:
        """sacrebleu's signature, to cite. It has `nrefs` if `num_references` is given."""
        signature = self._tool().get_signature()
        signature.update("nrefs", self.num_references)
        return str(signature)

    def check_options(self) -> None:
        whole_number("num_references", self.num_references, optional=True)
        self._tool()

    def _tool(self) -> Any:
        raise NotImplementedError

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        def of_pair(pred: Any, target: Any) -> Sequence[float]:
            hypothesis, references = text_of("pred", pred), references_of(target)
            if self.num_references not in (None, len(references)):
                raise InputError(
                    f"num_references={self.num_references}, but a sample has {len(references)}: "
                    "correct it, or leave it out"
                )
            votes = any(map(is_unspaced, references)), differs_in_spelling(hypothesis, references)
            return *self._of_segment(hypothesis, references), *votes

        table = table_of(batch, pred, target, self._width() + 2, of_pair)
        return without_votes(batch, table, SCRIPT, SPELLING)

    def _of_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        raise NotImplementedError


@built_in("bleu")
@dataclass(frozen=True)
class BLEU(_Translation):
    """BLEU of the corpus. Each target is a string, or a list of references.

    Args:
        tokenize: One of sacrebleu's tokenizers: "13a", "intl", "zh", "char", "none", and with its
            own extras "ja-mecab" and "ko-mecab". By default it is "13a", and a corpus that this
            cannot read, such as a Chinese one, is an error.
        lowercase: Whether to ignore case.

    >>> metric = BLEU(num_references=2)
    >>> references = [["The cat sat on the mat.", "There is a cat on the mat."]]
    >>> state = metric.update(metric.init(), ["A cat on the mat."], references)
    >>> round(float(metric.compute(state)), 1)
    64.3
    >>> metric.signature.partition("|version")[0]
    'nrefs:2|case:mixed|eff:no|tok:13a|smooth:exp'
    """

    tokenize: str | None = field(default=None, metadata={READ_AS: "13a"})
    _: KW_ONLY
    lowercase: bool = False

    result_bounds = PERCENTAGE

    def check_options(self) -> None:
        if str(self.tokenize).startswith(("sp", "flores")):
            raise InputError(
                f"tokenize={self.tokenize!r} would download a model: split the text with "
                'SentencePiece yourself, and pass tokenize="none"'
            )
        one_of("tokenize", self.tokenize, (*_TOKENIZERS, None))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        cure = (
            'Pass tokenize="zh" for Chinese, "ja-mecab" for Japanese, or "char" for any script; '
            'or "13a" to split at spaces and ASCII punctuation all the same'
        )
        is_stated = self.tokenize is not None
        return of_script(UNSPACED, cure, is_stated) | of_spelling("13a", is_stated)

    def _tool(self) -> Any:
        return _sacrebleu("BLEU", tokenize=self.tokenize or "13a", lowercase=bool(self.lowercase))

    def _width(self) -> int:
        return 1 + 2 * _WORD_ORDERS

    def _of_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """The nearest reference's length; the matches of each order; the n-grams of each order."""
        tokenizer, texts = self._tool().tokenizer, (hypothesis, *references)
        lines = [(text.lower() if self.lowercase else text).rstrip() for text in texts]
        own, *theirs = [word_ngrams(tokenizer(line).split(), _WORD_ORDERS) for line in lines]
        _, nearest = min((abs(len(grams[0]) - len(own[0])), len(grams[0])) for grams in theirs)
        return [nearest, *map(matches, own, *theirs), *map(len, own)]

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        has_each_order = statistics[..., -1] > 0
        return xp.where(has_each_order, self._scores_alone(xp, statistics), 0.0)

    def _scores_alone(self, xp: Any, statistics: Array) -> Array:
        """Over the orders that there are n-grams of, as `sacrebleu.sentence_bleu` has it."""
        matched, total = statistics[..., 1 : 1 + _WORD_ORDERS], statistics[..., -_WORD_ORDERS:]
        unmatched = xp.cumulative_sum(xp.astype(matched == 0, total.dtype), axis=-1)
        precisions = xp.where(matched > 0, matched, 0.5**unmatched) / total  # as NIST smooths
        log_precision = _mean_where(xp, total > 0, xp.log(precisions))
        log_brevity = xp.clip(1 - statistics[..., 0] / total[..., 0], max=0.0)
        return xp.where(matched[..., 0] > 0, 100 * xp.exp(log_brevity + log_precision), 0.0)


@built_in("chrf")
@dataclass(frozen=True)
class ChrF(_Translation):
    """chrF of the corpus. Each target is a string, or a list of references.

    Args:
        word_order: The longest word n-grams, beside those of 1 to 6 characters: 2 for chrF++.
        lowercase: Whether to ignore case.
        tokenize: "whitespace" scores any corpus as sacrebleu does. By default, word n-grams of a
            script without spaces are an error, as are accents in two Unicode forms.
    """

    word_order: int = 0
    _: KW_ONLY
    lowercase: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "whitespace"})

    result_bounds = PERCENTAGE

    def check_options(self) -> None:
        whole_number("word_order", self.word_order, least=0)
        one_of("tokenize", self.tokenize, (None, "whitespace"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        cure = (
            "Pass word_order=0, which compares characters alone. To count all that lies between "
            'two spaces as one word, as sacrebleu does, pass tokenize="whitespace"'
        )
        is_stated = self.tokenize is not None
        of_words = of_script(UNSPACED, cure, is_stated or not self.word_order)
        return of_words | of_spelling("whitespace", is_stated)

    def _tool(self) -> Any:
        return _sacrebleu("CHRF", word_order=self.word_order, lowercase=bool(self.lowercase))

    def _width(self) -> int:
        return 3 * (_CHARACTER_ORDERS + self.word_order)

    def _of_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """For each order: the n-grams of the hypothesis, of the best reference, and of both."""
        own = self._ngrams(hypothesis)
        each = [
            [
                count
                for mine, theirs in zip(own, self._ngrams(reference), strict=True)
                for count in (len(mine) if theirs else 0, len(theirs), matches(mine, theirs))
            ]
            for reference in references
        ]
        return each[np.argmax(self._scores_alone(np, np.array(each, float))) if each[1:] else 0]

    def _ngrams(self, text: str) -> list[Grams]:
        words = (text.lower() if self.lowercase else text).split()
        parts = [part for word in words for part in _parts(word)] if self.word_order else []
        return ngrams("".join(words), _CHARACTER_ORDERS) + word_ngrams(parts, self.word_order)

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        predicted, true, shared = (statistics[..., start::3] for start in range(3))
        precision, recall = (_mean_where(xp, predicted > 0, shared / n) for n in (predicted, true))
        return 100 * safe_divide(
            xp, (1 + _BETA**2) * precision * recall, _BETA**2 * precision + recall
        )


def _parts(word: str) -> tuple[str, ...]:
    """chrF++ takes one punctuation mark off a word: its last character, or else its first."""
    if len(word) > 1 and word[-1] in string.punctuation:
        return word[:-1], word[-1]
    return (word[0], word[1:]) if len(word) > 1 and word[0] in string.punctuation else (word,)


def _mean_where(xp: Any, counts: Array, values: Array) -> Array:
    """Along the last axis, and in order: rounding decides between references that score alike."""
    total = xp.cumulative_sum(xp.where(counts, values, 0.0), axis=-1)[..., -1]
    return safe_divide(xp, total, xp.sum(xp.astype(counts, values.dtype), axis=-1))


@built_in("ter")
@dataclass(frozen=True)
class TER(_Translation):
    """The translation edit rate of the corpus: lower is better, and it may pass 100.

    Each target is a string, or a list of references. The first four options are sacrebleu's.

    Args:
        normalized: Whether to split off punctuation, as Tercom's normalisation does.
        no_punct: Whether to drop punctuation.
        asian_support: Whether those two also treat Chinese and Japanese characters.
        case_sensitive: Whether case counts.
        tokenize: "tercom" scores any corpus as sacrebleu does. By default, a corpus that those
            options cannot read, such as a Chinese one, is an error.
    """

    _: KW_ONLY
    normalized: bool = False
    no_punct: bool = False
    asian_support: bool = False
    case_sensitive: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "tercom"})

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        require("rapidfuzz", "text")
        one_of("tokenize", self.tokenize, (None, "tercom"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        cure = (
            "For Chinese and Japanese, pass both normalized=True and asian_support=True. In other "
            "scripts, put spaces between the words first. To count all that lies between two "
            'spaces as one word, pass tokenize="tercom"'
        )
        is_stated = self.tokenize is not None
        splits_han = bool(self.normalized and self.asian_support)
        return of_script(UNSPACED, cure, is_stated or splits_han) | of_spelling("tercom", is_stated)

    def _tool(self) -> Any:
        options = ("normalized", "no_punct", "asian_support", "case_sensitive")
        return _sacrebleu("TER", **{name: bool(getattr(self, name)) for name in options})

    def _width(self) -> int:
        return 2

    def _of_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """The fewest edits to any reference, and the references' mean length."""
        tokenizer = self._tool().tokenizer
        own = tokenizer(hypothesis.rstrip()).split()
        # sacrebleu tokenizes a reference twice, which can split it further.
        theirs = [tokenizer(tokenizer(reference.rstrip())).split() for reference in references]
        edits = min(edits_with_shifts(own, words) for words in theirs)
        return edits, sum(map(len, theirs)) / len(theirs)

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        edits, length = xp.unstack(statistics, axis=-1)
        return 100 * safe_divide(xp, edits, xp.where(length > 0, length, edits))
