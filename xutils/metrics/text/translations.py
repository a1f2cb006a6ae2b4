"""BLEU, chrF and TER in percent, as sacrebleu computes them."""

import functools
import string
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from xutils._engine import READ_AS, Ambiguity, Batch, built_in
from xutils._util import InputError, check_choice, check_integer, require
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE, PERCENTAGE
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics.text import _tokenizer_checks as checks
from xutils.metrics.text._inputs import references_of, score_table, text_of
from xutils.metrics.text._ngrams import Grams, matches, ngrams, word_ngrams
from xutils.metrics.text._scripts import is_unspaced
from xutils.metrics.text._tercom import edits_with_shifts

_WORD_ORDERS, _CHARACTER_ORDERS, _BETA = 4, 6, 2
_TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")


@functools.cache
def _sacrebleu(name: str, **options: Any) -> Any:
    """sacrebleu's metric of this name, which supplies the tokenizer and the signature."""
    return getattr(require("sacrebleu", "text"), name)(references=[[""]], **options)


@dataclass(frozen=True)
class _Translation(CorpusMetric):
    """The abstract base of a corpus score against one or more references per sample.

    Args:
        num_references: The number of references that each sample must have. `signature` reports
            the number only if it is given here.
    """

    _: KW_ONLY
    num_references: int | None = None

    measures_on_host = True

    @property
    def signature(self) -> str:
        """sacrebleu's signature, for citing. It has `nrefs` if `num_references` is given."""
        signature = self._scorer().get_signature()
        signature.update("nrefs", self.num_references)
        return str(signature)

    def check_options(self) -> None:
        check_integer("num_references", self.num_references, optional=True)
        self._scorer()

    def _scorer(self) -> Any:
        raise NotImplementedError

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        def score_pair(pred: Any, target: Any) -> Sequence[float]:
            hypothesis, references = text_of("pred", pred), references_of(target)
            if self.num_references not in (None, len(references)):
                raise InputError(
                    f"num_references={self.num_references}, but a sample has {len(references)}: "
                    "correct num_references, or leave it out"
                )
            votes = any(map(is_unspaced, references)), checks.mixes_forms(hypothesis, references)
            return *self._count_segment(hypothesis, references), *votes

        table = score_table(batch, pred, target, self._width() + 2, score_pair)
        return checks.split_votes(batch, table, checks.SCRIPT, checks.NFC)

    def _count_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        raise NotImplementedError


@built_in("bleu")
class BLEU(_Translation):
    """Corpus BLEU of translations, from 0 to 100.

    `100 * min(1, exp(1 - r / c)) * (p1 * p2 * p3 * p4) ** (1 / 4)`, where `pn` is the clipped
    precision of word n-grams over the corpus, `c` is the predictions' total length, and `r` is the
    total length of the references that are closest in length. Zero precisions are smoothed as by
    sacrebleu's "exp". Each target is a string or a list of references.

    Under `PerSample`, each sample gets sacrebleu's `sentence_bleu`. sacrebleu's SentencePiece
    tokenizers are refused, because they download a model. Split such text yourself, and pass
    `tokenize="none"`.

    Reference: Papineni et al., "BLEU: a Method for Automatic Evaluation of Machine Translation",
    2002. It equals sacrebleu.

    Args:
        tokenize: One of sacrebleu's tokenizers: "13a", "intl", "zh", "char", "none", or with
            sacrebleu's extras installed, "ja-mecab" or "ko-mecab". None acts as "13a", but a corpus
            that "13a" cannot split, such as Chinese, is an error.
        lowercase: Whether to ignore case.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"bleu": M.BLEU()})
    >>> evaluator.update(["the cat sat on the mat"], ["the cat sat on a mat"])
    >>> round(evaluator.compute()["bleu"], 1)  # precisions of 5/6, 3/5, 2/4 and 1/3
    53.7
    >>> M.BLEU(num_references=2).signature.partition("|version")[0]
    'nrefs:2|case:mixed|eff:no|tok:13a|smooth:exp'
    """

    tokenize: str | None = field(default=None, metadata={READ_AS: "13a"})
    _: KW_ONLY
    lowercase: bool = False

    higher_is_better = True
    result_bounds = PERCENTAGE

    def check_options(self) -> None:
        if str(self.tokenize).startswith(("sp", "flores")):
            raise InputError(
                f"tokenize={self.tokenize!r} would download a model: split the text with "
                'SentencePiece yourself, and pass tokenize="none"'
            )
        check_choice("tokenize", self.tokenize, (*_TOKENIZERS, None))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        advice = (
            'Pass tokenize="zh" for Chinese, "ja-mecab" for Japanese, or "char" for any script; '
            'or "13a" to split at spaces and ASCII punctuation anyway'
        )
        explicit = self.tokenize is not None
        return checks.script(checks.UNSPACED, advice, explicit) | checks.nfc("13a", explicit)

    def _scorer(self) -> Any:
        return _sacrebleu("BLEU", tokenize=self.tokenize or "13a", lowercase=self.lowercase)

    def _width(self) -> int:
        return 1 + 2 * _WORD_ORDERS

    def _count_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """The closest reference length, the matches of each order, and each order's total."""
        tokenizer, texts = self._scorer().tokenizer, (hypothesis, *references)
        lines = [(text.lower() if self.lowercase else text).rstrip() for text in texts]
        hyp, *refs = [word_ngrams(tokenizer(line).split(), _WORD_ORDERS) for line in lines]
        _, nearest = min((abs(len(grams[0]) - len(hyp[0])), len(grams[0])) for grams in refs)
        return [nearest, *map(matches, hyp, *refs), *map(len, hyp)]

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        has_each_order = statistics[..., -1] > 0
        return xp.where(has_each_order, self._scores_alone(xp, statistics), 0.0)

    def _scores_alone(self, xp: Any, statistics: Array) -> Array:
        """Sentence BLEU, which skips orders that have no n-grams, as `sentence_bleu` does."""
        matched, total = statistics[..., 1 : 1 + _WORD_ORDERS], statistics[..., -_WORD_ORDERS:]
        unmatched = xp.cumulative_sum(xp.astype(matched == 0, total.dtype), axis=-1)
        precisions = xp.where(matched > 0, matched, 0.5**unmatched) / total  # NIST's smoothing
        log_precision = _mean_where(xp, total > 0, xp.log(precisions))
        log_brevity = xp.clip(1 - statistics[..., 0] / total[..., 0], max=0.0)
        return xp.where(matched[..., 0] > 0, 100 * xp.exp(log_brevity + log_precision), 0.0)


@built_in("chrf")
class ChrF(_Translation):
    """Corpus chrF of translations, from 0 to 100: an F-score of character n-grams.

    `100 * 5 * P * R / (4 * P + R)`, where `P` and `R` are the precision and recall of n-grams over
    the corpus, averaged over n from 1 to 6. Whitespace is ignored.

    Each target is a string or a list of references. The reference that scores best counts.

    Reference: Popović, "chrF: character n-gram F-score for automatic MT evaluation", 2015. It
    equals sacrebleu.

    Args:
        word_order: The length of the longest word n-grams that join the average: 2 for chrF++.
        lowercase: Whether to ignore case.
        tokenize: "whitespace" scores any corpus as sacrebleu does. With None, it is an error to
            ask for word n-grams of a script without spaces, or to mix Unicode forms of accents.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"chrf": M.ChrF()})
    >>> evaluator.update(["ab"], ["abc"])
    >>> round(evaluator.compute()["chrf"], 1)  # P is 1, and R is the mean of 2/3 and 1/2
    63.6
    """

    word_order: int = 0
    _: KW_ONLY
    lowercase: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "whitespace"})

    higher_is_better = True
    result_bounds = PERCENTAGE

    def check_options(self) -> None:
        check_integer("word_order", self.word_order, least=0)
        check_choice("tokenize", self.tokenize, (None, "whitespace"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        advice = (
            "Pass word_order=0, which compares characters alone. To split only at spaces "
            'anyway, as sacrebleu does, pass tokenize="whitespace"'
        )
        explicit = self.tokenize is not None
        word_check = checks.script(checks.UNSPACED, advice, explicit or not self.word_order)
        return word_check | checks.nfc("whitespace", explicit)

    def _scorer(self) -> Any:
        return _sacrebleu("CHRF", word_order=self.word_order, lowercase=self.lowercase)

    def _width(self) -> int:
        return 3 * (_CHARACTER_ORDERS + self.word_order)

    def _count_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """For each order, count the n-grams of the hypothesis, the best reference, and both."""
        hyp = self._ngrams(hypothesis)
        rows = [
            [
                count
                for grams, ref in zip(hyp, self._ngrams(reference), strict=True)
                for count in (len(grams) if ref else 0, len(ref), matches(grams, ref))
            ]
            for reference in references
        ]
        return rows[np.argmax(self._scores_alone(np, np.array(rows, float))) if rows[1:] else 0]

    def _ngrams(self, text: str) -> list[Grams]:
        words = (text.lower() if self.lowercase else text).split()
        parts = [part for word in words for part in _split_mark(word)] if self.word_order else []
        return ngrams("".join(words), _CHARACTER_ORDERS) + word_ngrams(parts, self.word_order)

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        predicted, true, shared = (statistics[..., start::3] for start in range(3))
        precision, recall = (_mean_where(xp, predicted > 0, shared / n) for n in (predicted, true))
        return 100 * safe_divide(
            xp, (1 + _BETA**2) * precision * recall, _BETA**2 * precision + recall
        )


def _split_mark(word: str) -> tuple[str, ...]:
    """Split one punctuation mark off a word, as chrF++ does: at its end, or else at its start."""
    if len(word) > 1 and word[-1] in string.punctuation:
        return word[:-1], word[-1]
    return (word[0], word[1:]) if len(word) > 1 and word[0] in string.punctuation else (word,)


def _mean_where(xp: Any, selected: Array, values: Array) -> Array:
    """Average the selected `values` along the last axis.

    The sum runs in order, because rounding breaks ties between references that score the same.
    """
    total = xp.cumulative_sum(xp.where(selected, values, 0.0), axis=-1)[..., -1]
    return safe_divide(xp, total, xp.sum(xp.astype(selected, values.dtype), axis=-1))


@built_in("ter")
class TER(_Translation):
    """The translation edit rate of the corpus, in percent. Lower is better, and it may exceed 100.

    `100 * sum(edits) / sum(mean reference length)`. An edit inserts, deletes or substitutes a word,
    or shifts a phrase. A sample's edits are counted to the reference that needs the fewest.

    Each target is a string or a list of references. The four flags are sacrebleu's.

    Reference: Snover et al., "A Study of Translation Edit Rate with Targeted Human Annotation",
    2006. It equals sacrebleu.

    Args:
        normalized: Whether to split off punctuation, as Tercom's normalisation does.
        no_punct: Whether to drop punctuation.
        asian_support: Whether `normalized` and `no_punct` also handle Chinese and Japanese.
        case_sensitive: Whether case counts.
        tokenize: "tercom" scores any corpus as sacrebleu does. With None, a corpus that the flags
            cannot split into words, such as Chinese by default, is an error.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ter": M.TER()})
    >>> evaluator.update(["sat the cat down"], ["the cat sat down"])
    >>> evaluator.compute()
    {'ter': 25.0}
    """

    _: KW_ONLY
    normalized: bool = False
    no_punct: bool = False
    asian_support: bool = False
    case_sensitive: bool = False
    tokenize: str | None = field(default=None, metadata={READ_AS: "tercom"})

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        require("rapidfuzz", "text")
        check_choice("tokenize", self.tokenize, (None, "tercom"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        advice = (
            "For Chinese and Japanese, pass both normalized=True and asian_support=True. In other "
            "scripts, put spaces between the words first. To split only at spaces anyway, "
            'pass tokenize="tercom"'
        )
        explicit = self.tokenize is not None
        is_allowed = explicit or (self.normalized and self.asian_support)
        return checks.script(checks.UNSPACED, advice, is_allowed) | checks.nfc("tercom", explicit)

    def _scorer(self) -> Any:
        options = ("normalized", "no_punct", "asian_support", "case_sensitive")
        return _sacrebleu("TER", **{name: getattr(self, name) for name in options})

    def _width(self) -> int:
        return 2

    def _count_segment(self, hypothesis: str, references: list[str]) -> Sequence[float]:
        """The fewest edits to any reference, and the references' mean length."""
        tokenizer = self._scorer().tokenizer
        hyp = tokenizer(hypothesis.rstrip()).split()
        # sacrebleu tokenizes a reference twice, which can split it further.
        refs = [tokenizer(tokenizer(reference.rstrip())).split() for reference in references]
        edits = min(edits_with_shifts(hyp, words) for words in refs)
        return edits, sum(map(len, refs)) / len(refs)

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Array:
        edits, length = xp.unstack(statistics, axis=-1)
        return 100 * safe_divide(xp, edits, xp.where(length > 0, length, edits))
