"""Error rates of transcripts, as jiwer computes them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from xutils._engine import READ_AS, Ambiguity, Batch, built_in
from xutils._util import Direction, InputError, check_choice, require
from xutils.backend import Array
from xutils.metrics._common.bounds import FRACTION, NOT_NEGATIVE, ResultBounds
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics.text import _tokenizer_checks as checks
from xutils.metrics.text._inputs import fill_rows, text_of, unmasked_pairs
from xutils.metrics.text._scripts import is_unspaced, to_nfc, without_punctuation

_FRACTIONS = ("mer", "wil", "wip")
_COUNTS = ("hits", "substitutions", "deletions", "insertions")
_WHITESPACE = re.compile(r"\s")
_OTHER_ASCII_WHITESPACE = "\t\n\v\f\r\x1c\x1d\x1e\x1f"


@dataclass(frozen=True)
class _ErrorRate(CorpusMetric):
    """The abstract base of WER and CER: all samples' edits over all references' length.

    Args:
        normalize: A function from a string to a string, applied to both sides after NFC and
            before `lowercase` and `no_punct`.
        lowercase: Whether to ignore case, as jiwer's `ToLowerCase` does.
        no_punct: Whether to drop all Unicode punctuation and then merge runs of whitespace, as
            jiwer's `RemovePunctuation` and `RemoveMultipleSpaces` do. "it's - $5" becomes "its $5".
        details: Whether to return a dict that adds the match error rate `mer`, the word information
            lost `wil` and preserved `wip`, the mean `edit_distance` per sample, and the counts of
            `hits`, `substitutions`, `deletions` and `insertions`. The counts are jiwer's. Kaldi
            splits the same total of edits differently.
    """

    _: KW_ONLY
    normalize: Callable[[str], str] | None = None
    lowercase: bool = False
    no_punct: bool = False
    details: bool = False

    measures_on_host = True
    _name: ClassVar[str]

    def check_options(self) -> None:
        require("rapidfuzz", "text")
        if self.normalize is not None and not callable(self.normalize):
            raise InputError(f"normalize must be a function, as str.lower is: {self.normalize!r}")

    @property
    def higher_is_better(self) -> Direction:
        if not self.details:
            return False
        return {key: key in ("wip", "hits") for key in self.result_keys() or ()}

    @property
    def result_bounds(self) -> ResultBounds:
        if not self.details:
            return NOT_NEGATIVE
        return {
            key: FRACTION if key in _FRACTIONS else NOT_NEGATIVE for key in self.result_keys() or ()
        }

    def result_keys(self) -> tuple[str, ...] | None:
        keys = (self._name, *_FRACTIONS, "edit_distance", *_COUNTS)
        return keys if self.details else None

    def _width(self) -> int:
        return len(_COUNTS)

    def _texts(self, name: str, samples: list[Any]) -> list[str]:
        texts = [to_nfc(text_of(name, sample)) for sample in samples]
        if self.normalize is not None:
            texts = list(map(self.normalize, texts))
            if bad := [text for text in texts if not isinstance(text, str)]:
                raise InputError(
                    f"normalize must give a string, got {bad[0]!r:.60}: do not split it"
                )
        if self.lowercase:
            texts = list(map(str.lower, texts))
        if self.no_punct:
            texts = [" ".join(without_punctuation(text).split()) for text in texts]
        return texts

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Any:
        hits, substitutions, deletions, insertions = counts = xp.unstack(statistics, axis=-1)
        errors = substitutions + deletions + insertions
        true, predicted = hits + substitutions + deletions, hits + substitutions + insertions
        rate = safe_divide(xp, errors, true)
        if (keys := self.result_keys()) is None:
            return rate
        preserved = xp.where(errors == 0, 1.0, safe_divide(xp, hits * hits, true * predicted))
        others = safe_divide(xp, errors, hits + errors), 1 - preserved, preserved, errors / count
        return dict(zip(keys, (rate, *others, *counts), strict=True))


@built_in("wer")
class WER(_ErrorRate):
    """The word error rate of transcripts, as a fraction.

    `(substitutions + deletions + insertions) / reference words`, with each count summed over the
    whole corpus. Both sides are normalized to NFC, so composed and decomposed accents are equal.

    Words are split at any whitespace, including tabs, newlines and no-break spaces, which jiwer
    does not do. If all references are empty, the rate is the number of insertions, as in jiwer.

    Reference: It equals jiwer's `wer`.

    Args:
        tokenize: Words are always split at whitespace. With None, a corpus in a script without
            spaces is an error; "whitespace" scores it anyway.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"wer": M.WER(lowercase=True)})
    >>> evaluator.update(["The cat sat", "dog"], ["the cat sat", "a dog"])
    >>> evaluator.compute()
    {'wer': 0.2}
    """

    _: KW_ONLY
    tokenize: str | None = field(default=None, metadata={READ_AS: "whitespace"})

    _name = "wer"

    def check_options(self) -> None:
        check_choice("tokenize", self.tokenize, (None, "whitespace"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        advice = (
            "Use CER, or put spaces between the words with normalize=. To split only at spaces "
            'anyway, pass tokenize="whitespace"'
        )
        return checks.script(checks.UNSPACED, advice, explicit=self.tokenize is not None)

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        size, rows, pred, target = unmasked_pairs(batch, pred, target)
        pred, target = self._texts("pred", pred), self._texts("target", target)
        counts = _edit_counts(map(str.split, pred), map(str.split, target))
        values = ((*row, is_unspaced(text)) for row, text in zip(counts, target, strict=True))
        table = fill_rows(size, self._width() + 1, rows, values)
        return checks.split_votes(batch, table, checks.SCRIPT)


@built_in("cer")
class CER(_ErrorRate):
    """The character error rate of transcripts, as a fraction.

    `(substitutions + deletions + insertions) / reference characters`, with each count summed over
    the whole corpus. Characters are the code points of the stripped text in NFC. Each whitespace
    character counts as one space, so a tab equals a space, and two spaces do not.

    If all references are empty, the rate is the number of insertions, as in jiwer.

    Reference: It equals jiwer's `cer`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"cer": M.CER()})
    >>> evaluator.update(["cat"], ["cart"])
    >>> evaluator.compute()
    {'cer': 0.25}
    """

    _name = "cer"

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        size, rows, pred, target = unmasked_pairs(batch, pred, target)
        pred, target = self._texts("pred", pred), self._texts("target", target)
        counts = _edit_counts(_with_plain_spaces(pred), _with_plain_spaces(target))
        return fill_rows(size, self._width(), rows, counts)


def _with_plain_spaces(texts: list[str]) -> Iterable[str]:
    """Strip each text, and replace each whitespace character within it by a space."""
    stripped, joined = map(str.strip, texts), "".join(texts)
    if joined.isascii() and not any(space in joined for space in _OTHER_ASCII_WHITESPACE):
        return stripped
    return (text if text.isprintable() else _WHITESPACE.sub(" ", text) for text in stripped)


def _edit_counts(
    pred: Iterable[Sequence[str]], target: Iterable[Sequence[str]]
) -> Iterator[tuple[int, ...]]:
    """Yield each sample's hits, substitutions, deletions and insertions."""
    from rapidfuzz.distance.Levenshtein import editops

    for predicted, true in zip(pred, target, strict=True):
        if predicted == true:
            yield len(true), 0, 0, 0
            continue
        edits = [edit[0] for edit in editops(true, predicted).as_list()]
        substituted, deleted = edits.count("replace"), edits.count("delete")
        yield len(true) - substituted - deleted, substituted, deleted, edits.count("insert")
