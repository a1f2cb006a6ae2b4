"""Error rates of transcripts, as jiwer computes them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from xutils._engine import Batch, built_in
from xutils._util import InputError, require
from xutils.backend import Array
from xutils.metrics._corpus import CorpusMetric
from xutils.metrics._tallies import ratio
from xutils.metrics.text._reading import table_of, text_of

_COUNTS = ("hits", "substitutions", "deletions", "insertions")
_RUN_OF_SPACES = re.compile(r"\s\s+")


@dataclass(frozen=True)
class _ErrorRate(CorpusMetric):
    """The edits of all samples over the length of all references.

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

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        from rapidfuzz.distance.Levenshtein import editops

        def counts(pred: Any, target: Any) -> tuple[int, ...]:
            heard, said = self._units("pred", pred), self._units("target", target)
            if heard == said:
                return len(said), 0, 0, 0
            edits = [edit[0] for edit in editops(said, heard).as_list()]
            substituted, deleted = edits.count("replace"), edits.count("delete")
            return len(said) - substituted - deleted, substituted, deleted, edits.count("insert")

        return table_of(batch, pred, target, self._width(), counts)

    def _units(self, name: str, sample: Any) -> Sequence[str]:
        text = text_of(name, sample)
        if self.normalize is not None and not isinstance(text := self.normalize(text), str):
            raise InputError(f"normalize must give a string, got {text!r:.60}: do not split it")
        return self._split(text.strip())

    def _split(self, text: str) -> Sequence[str]:
        raise NotImplementedError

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

    >>> metric = WER(normalize=str.lower)
    >>> state = metric.update(metric.init(), ["The cat sat", "dog"], ["the cat sat", "a dog"])
    >>> float(metric.compute(state))
    0.2
    """

    _name = "wer"

    def _split(self, text: str) -> Sequence[str]:
        if text.isprintable():  # so it has no white space but plain spaces
            return text.split()
        # To jiwer a single tab, newline or no-break space is part of a word.
        return _RUN_OF_SPACES.sub(" ", text).split(" ")


@built_in("cer")
@dataclass(frozen=True)
class CER(_ErrorRate):
    """The character error rate: as `WER`, of code points. The spaces within a text count."""

    _name = "cer"

    def _split(self, text: str) -> Sequence[str]:
        return text
