"""Error rates of transcripts, as jiwer computes them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from xutils._engine import READ_AS, Ambiguity, Batch, built_in
from xutils._util import InputError, one_of, require
from xutils.backend import Array
from xutils.metrics._common.bounds import FRACTION, NOT_NEGATIVE, ResultBounds
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics.text._reading import counted_pairs, filled, text_of
from xutils.metrics.text._scripts import composed, is_unspaced, without_punctuation
from xutils.metrics.text._unreadable import SCRIPT, UNSPACED, of_script, without_votes

_SHARES = ("mer", "wil", "wip")
_COUNTS = ("hits", "substitutions", "deletions", "insertions")
_WHITESPACE = re.compile(r"\s")
_OTHER_ASCII_WHITESPACE = "\t\n\v\f\r\x1c\x1d\x1e\x1f"


@dataclass(frozen=True)
class _ErrorRate(CorpusMetric):
    """The edits of all samples over the length of all references.

    Composed and decomposed accents are alike: both sides are first brought to Unicode's NFC.

    Args:
        normalize: A function from a string to a string, which both sides go through first.
        lowercase: Whether to ignore case.
        no_punct: Whether to drop all of Unicode's punctuation. Runs of whitespace then count as one
            space, since a dash between two words leaves two.
        details: Gives a dict that adds `mer`, `wil`, `wip`, the mean `edit_distance` of a sample,
            and the counts of `hits`, `substitutions`, `deletions` and `insertions`.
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
    def result_bounds(self) -> ResultBounds:
        if not self.details:
            return NOT_NEGATIVE
        return {
            key: FRACTION if key in _SHARES else NOT_NEGATIVE for key in self.result_keys() or ()
        }

    def result_keys(self) -> tuple[str, ...] | None:
        keys = (self._name, *_SHARES, "edit_distance", *_COUNTS)
        return keys if self.details else None

    def _width(self) -> int:
        return len(_COUNTS)

    def _texts(self, name: str, samples: list[Any]) -> list[str]:
        texts = [composed(text_of(name, sample)) for sample in samples]
        if self.normalize is not None:
            texts = list(map(self.normalize, texts))
            if odd := [text for text in texts if not isinstance(text, str)]:
                raise InputError(
                    f"normalize must give a string, got {odd[0]!r:.60}: do not split it"
                )
        if self.lowercase:
            texts = list(map(str.lower, texts))
        if self.no_punct:
            texts = [" ".join(without_punctuation(text).split()) for text in texts]
        return texts

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Any:
        hits, substitutions, deletions, insertions = counts = xp.unstack(statistics, axis=-1)
        errors = substitutions + deletions + insertions
        said, heard = hits + substitutions + deletions, hits + substitutions + insertions
        rate = safe_divide(xp, errors, said)
        if (keys := self.result_keys()) is None:
            return rate
        preserved = xp.where(errors == 0, 1.0, safe_divide(xp, hits * hits, said * heard))
        others = safe_divide(xp, errors, hits + errors), 1 - preserved, preserved, errors / count
        return dict(zip(keys, (rate, *others, *counts), strict=True))


@built_in("wer")
@dataclass(frozen=True)
class WER(_ErrorRate):
    """The word error rate of lists of strings: a fraction, of the whole corpus.

    Args:
        tokenize: Words are split at any whitespace. By default, a corpus in a script without
            spaces is an error; "whitespace" scores it all the same.

    >>> metric = WER(lowercase=True)
    >>> state = metric.update(metric.init(), ["The cat sat", "dog"], ["the cat sat", "a dog"])
    >>> float(metric.compute(state))
    0.2
    """

    _: KW_ONLY
    tokenize: str | None = field(default=None, metadata={READ_AS: "whitespace"})

    _name = "wer"

    def check_options(self) -> None:
        one_of("tokenize", self.tokenize, (None, "whitespace"))
        super().check_options()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        cure = (
            "Use CER, or put spaces between the words with normalize=. To count all that lies "
            'between two spaces as one word, pass tokenize="whitespace"'
        )
        return of_script(UNSPACED, cure, is_stated=self.tokenize is not None)

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        size, rows, pred, target = counted_pairs(batch, pred, target)
        heard, said = self._texts("pred", pred), self._texts("target", target)
        counts = _edit_counts(map(str.split, heard), map(str.split, said))
        values = ((*own, is_unspaced(text)) for own, text in zip(counts, said, strict=True))
        table = filled(size, self._width() + 1, rows, values)
        return without_votes(batch, table, SCRIPT)


@built_in("cer")
@dataclass(frozen=True)
class CER(_ErrorRate):
    """The character error rate: as `WER`, of code points. Whitespace within a text counts.

    Each whitespace character is one space, so a tab equals a space, and two spaces do not.
    """

    _name = "cer"

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        size, rows, pred, target = counted_pairs(batch, pred, target)
        heard, said = self._texts("pred", pred), self._texts("target", target)
        counts = _edit_counts(_with_plain_spaces(heard), _with_plain_spaces(said))
        return filled(size, self._width(), rows, counts)


def _with_plain_spaces(texts: list[str]) -> Iterable[str]:
    """Each stripped, and with a space for each whitespace character within it."""
    stripped, joined = map(str.strip, texts), "".join(texts)
    if joined.isascii() and not any(space in joined for space in _OTHER_ASCII_WHITESPACE):
        return stripped
    return (text if text.isprintable() else _WHITESPACE.sub(" ", text) for text in stripped)


def _edit_counts(
    pred: Iterable[Sequence[str]], target: Iterable[Sequence[str]]
) -> Iterator[tuple[int, ...]]:
    """Each sample's `_COUNTS`."""
    from rapidfuzz.distance.Levenshtein import editops

    for heard, said in zip(pred, target, strict=True):
        if heard == said:
            yield len(said), 0, 0, 0
            continue
        edits = [edit[0] for edit in editops(said, heard).as_list()]
        substituted, deleted = edits.count("replace"), edits.count("delete")
        yield len(said) - substituted - deleted, substituted, deleted, edits.count("insert")
