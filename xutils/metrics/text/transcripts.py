"""Error rates of transcripts, as jiwer computes them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from xutils._engine import READ_AS, Ambiguity, Batch, built_in
from xutils._util import InputError, one_of, require
from xutils.backend import Array
from xutils.metrics._corpus import CorpusMetric
from xutils.metrics._tallies import ratio
from xutils.metrics.text._reading import table_of, text_of
from xutils.metrics.text._scripts import composed, is_unspaced
from xutils.metrics.text._unreadable import SCRIPT, UNSPACED, of_script, without_votes

_COUNTS = ("hits", "substitutions", "deletions", "insertions")
_WHITESPACE = re.compile(r"\s")


@dataclass(frozen=True)
class _ErrorRate(CorpusMetric):
    """The edits of all samples over the length of all references.

    Composed and decomposed accents are alike: both sides are first brought to Unicode's NFC.

    Args:
        normalize: A function from a string to a string, which both sides go through first.
        details: Gives a dict that adds `mer`, `wil`, `wip`, the mean `edit_distance` of a sample,
            and the counts of `hits`, `substitutions`, `deletions` and `insertions`.
    """

    _: KW_ONLY
    normalize: Callable[[str], str] | None = None
    details: bool = False

    measures_on_host = True
    _name: ClassVar[str]

    def check_options(self) -> None:
        require("rapidfuzz", "text")
        if self.normalize is not None and not callable(self.normalize):
            raise InputError(f"normalize must be a function, as str.lower is: {self.normalize!r}")

    def result_keys(self) -> tuple[str, ...] | None:
        keys = (self._name, "mer", "wil", "wip", "edit_distance", *_COUNTS)
        return keys if self.details else None

    def _width(self) -> int:
        return len(_COUNTS)

    def _text(self, name: str, sample: Any) -> str:
        text = composed(sample if type(sample) is str else text_of(name, sample))
        if self.normalize is not None and not isinstance(text := self.normalize(text), str):
            raise InputError(f"normalize must give a string, got {text!r:.60}: do not split it")
        return text

    def _scores(self, xp: Any, statistics: Array, count: Array) -> Any:
        hits, substitutions, deletions, insertions = counts = xp.unstack(statistics, axis=-1)
        errors = substitutions + deletions + insertions
        said, heard = hits + substitutions + deletions, hits + substitutions + insertions
        rate = ratio(xp, errors, said)
        if (keys := self.result_keys()) is None:
            return rate
        preserved = xp.where(errors == 0, 1.0, ratio(xp, hits * hits, said * heard))
        others = ratio(xp, errors, hits + errors), 1 - preserved, preserved, errors / count
        return dict(zip(keys, (rate, *others, *counts), strict=True))


@built_in("wer")
@dataclass(frozen=True)
class WER(_ErrorRate):
    """The word error rate of lists of strings: a fraction, of the whole corpus.

    Args:
        tokenize: Words are split at any whitespace. By default, a corpus in a script without
            spaces is an error; "whitespace" scores it all the same.

    >>> metric = WER(normalize=str.lower)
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
        counts = _edit_counter()

        def of_pair(pred: Any, target: Any) -> tuple[int, ...]:
            heard, said = self._text("pred", pred), self._text("target", target)
            return *counts(heard.split(), said.split()), is_unspaced(said)

        table = table_of(batch, pred, target, self._width() + 1, of_pair)
        return without_votes(batch, table, SCRIPT)


@built_in("cer")
@dataclass(frozen=True)
class CER(_ErrorRate):
    """The character error rate: as `WER`, of code points. Whitespace within a text counts.

    Each whitespace character is one space, so a tab equals a space, and two spaces do not.
    """

    _name = "cer"

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        counts = _edit_counter()

        def of_pair(pred: Any, target: Any) -> tuple[int, ...]:
            heard, said = self._text("pred", pred).strip(), self._text("target", target).strip()
            if heard != said and not (heard + said).isprintable():  # as tabs and the like are not
                heard, said = _WHITESPACE.sub(" ", heard), _WHITESPACE.sub(" ", said)
            return counts(heard, said)

        return table_of(batch, pred, target, self._width(), of_pair)


def _edit_counter() -> Callable[[Sequence[str], Sequence[str]], tuple[int, ...]]:
    """A function that gives one sample's `_COUNTS`. An import for each sample would be slow."""
    from rapidfuzz.distance.Levenshtein import editops

    def counts(heard: Sequence[str], said: Sequence[str]) -> tuple[int, ...]:
        if heard == said:
            return len(said), 0, 0, 0
        edits = [edit[0] for edit in editops(said, heard).as_list()]
        deleted = edits.count("delete")
        inserted = len(heard) - len(said) + deleted
        substituted = len(edits) - deleted - inserted
        return len(said) - substituted - deleted, substituted, deleted, inserted

    return counts
