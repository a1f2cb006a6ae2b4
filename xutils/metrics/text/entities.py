"""Scores of tagged entities, as seqeval computes them."""

import functools
import itertools
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from xutils._engine import Batch, built_in
from xutils._util import InputError, one_of, repeated
from xutils.backend import Array
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics.text._reading import as_list, counted_pairs, is_list

_SCORES = ("precision", "recall", "f1")

# A sentence is spelled with a letter for each tag: its prefix, in lower case if its type is that
# of the tag before. An entity is then a match of a pattern.
_LENIENT = re.compile("[BbIi]i*[el]?|[EeSsLlUu]")
_SCHEMES = {
    "IOB1": ("BI", re.compile("[Ii]i*|(?<=[BbIi])b(?:i+|(?!B))")),
    "IOB2": ("BI", re.compile("[Bb]i*")),
    "IOE1": ("IE", re.compile("[Ii]i*+(?:e(?=[ie])|(?!e))|(?<=[Ee])e(?=[ie])")),
    "IOE2": ("IE", re.compile("[Ii]i*+e|[Ee]")),
    "IOBES": ("BIES", re.compile("[Bb]i*+e|[Ss]")),
    "BILOU": ("BILU", re.compile("[Bb]i*+l|[Uu]")),
}


@built_in("entity_f1")
@dataclass(frozen=True)
class EntityF1(CorpusMetric):
    """`precision`, `recall` and `f1` of whole entities. Each sample is a sentence's list of tags.

    Args:
        strict: Whether only well-formed entities count. By default, as in conlleval, an "I-PER"
            after "O" starts one too. With True, true tags that are not well-formed are an error.
        scheme: "IOB1", "IOB2", "IOE1", "IOE2", "IOBES" or "BILOU". By default `strict` takes IOB2,
            and otherwise any but BILOU is read.
        types: The types that also get scores of their own, such as `PER/f1`.

    >>> metric = EntityF1(types=("PER",))
    >>> pred, target = [["B-PER", "I-PER", "O", "O"]], [["B-PER", "I-PER", "O", "B-LOC"]]
    >>> result = metric.compute(metric.update(metric.init(), pred, target))
    >>> float(result["recall"]), float(result["PER/recall"])
    (0.5, 1.0)
    """

    strict: bool = False
    _: KW_ONLY
    scheme: str | None = None
    types: tuple[str, ...] = ()

    measures_on_host = True
    result_bounds = FRACTION
    _is_strict = False

    def check_options(self) -> None:
        one_of("strict", self.strict, (False, True))
        one_of("scheme", self.scheme, (None, *_SCHEMES))
        is_listed = isinstance(self.types, tuple) and all(isinstance(t, str) for t in self.types)
        if not is_listed or not all(self.types) or repeated(self.types):
            raise InputError(f'types must be distinct names, as ("PER", "LOC"), got {self.types!r}')
        if tags := [name for name in self.types if re.fullmatch("O|[BIESLU]-.+", name)]:
            raise InputError(f'types has the tag {tags[0]!r}: leave out "O", and the prefixes')

    def result_keys(self) -> tuple[str, ...]:
        return (*_SCORES, *[f"{name}/{score}" for name in self.types for score in _SCORES])

    def _width(self) -> int:
        return 3 * (1 + len(self.types))

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        """The right, predicted and true entities: of all types, and then of each of `types`."""
        size, rows, *sides = counted_pairs(batch, pred, target)
        pred, target = map(_sentences, ("pred", "target"), sides)
        predicted, actual = self._entities("pred", pred), self._entities("target", target)
        for own, true in zip(map(len, pred), map(len, target), strict=True):
            if own != true:
                raise InputError(
                    f"a sentence has {own} tags in pred and {true} in target: give both one for "
                    "each word, without those of sub-words and padding"
                )
        ends, row_of = np.cumsum([len(tags) + 1 for tags in target]), np.array(rows, int)
        table = np.zeros((size, self._width()))
        for column, found in enumerate((predicted & actual, predicted, actual)):
            for place, name in enumerate((None, *self.types)):
                starts = [start for own, start, _ in found if name in (None, own)]
                its_rows = row_of[np.searchsorted(ends, starts, side="right")]
                table[:, 3 * place + column] = np.bincount(its_rows, minlength=size)
        return table

    def _entities(self, name: str, sentences: list[Any]) -> set[tuple[str, int, int]]:
        """Each one's type, start and end, as if the sentences were one with an "O" after each."""
        scheme = self.scheme or ("IOB2" if self.strict else "IOBES")
        tags: list[Any] = []
        for sentence in sentences:
            tags += sentence
            tags.append("O")
        letters, letter_of = ["O"] * len(tags), _speller(scheme)
        try:
            tagged = [place for place, tag in enumerate(tags) if tag != "O"]
            for place in tagged:
                letters[place] = letter_of(tags[place - 1], tags[place])
        except TypeError:
            odd = next(own for own in sentences if not all(isinstance(tag, str) for tag in own))
            raise _not_tags(name, odd) from None
        pattern = _SCHEMES[scheme][1] if self.strict else _LENIENT
        spans = list(map(re.Match.span, pattern.finditer("".join(letters))))
        # A true entity that is dropped would cost nothing to miss.
        if name == "target" and self.strict and sum(b - a for a, b in spans) < len(tagged):
            stray = min(set(tagged).difference(*itertools.starmap(range, spans)))
            raise _not_well_formed(sentences, stray, scheme)
        return {(tags[start][2:], start, end) for start, end in spans}

    def _scores(self, xp: Any, statistics: Array, count: Array) -> dict[str, Array]:
        scores = []
        for start in range(0, self._width(), 3):
            right, predicted, true = xp.unstack(statistics[..., start : start + 3], axis=-1)
            is_absent = (predicted + true == 0) & (start > 0)
            wholes = predicted, true, (predicted + true) / 2
            ratios = [safe_divide(xp, right, whole, self._is_strict) for whole in wholes]
            scores += [xp.where(is_absent, xp.nan, own) for own in ratios]
        return dict(zip(self.result_keys(), scores, strict=True))


@functools.cache
def _speller(scheme: str) -> Any:
    prefixes = _SCHEMES[scheme][0]

    @functools.lru_cache(2**14)
    def letter_of(before: str, tag: str) -> str:
        if not re.fullmatch(f"[{prefixes}](-.*)?", tag) or tag != tag.rstrip():
            raise InputError(
                f'got the tag {tag!r:.60}, but one of {scheme} is "O", or one of '
                f'{", ".join(prefixes)}, a hyphen and a type, as "{prefixes[0]}-PER" is: rename '
                f"the tags, or pass scheme= with one of {', '.join(_SCHEMES)}"
            )
        return tag[0].lower() if tag[2:] == before[2:] else tag[0]

    return letter_of


def _sentences(name: str, samples: list[Any]) -> list[Any]:
    if set(map(type, samples)) <= {list, tuple}:
        return samples
    sentences = [as_list(own) for own in samples]
    for sentence in itertools.filterfalse(is_list, sentences):
        raise _not_tags(name, sentence)
    return sentences


def _not_well_formed(sentences: list[Any], place: int, scheme: str) -> InputError:
    """`place` counts through all sentences, with one more after each."""
    for tags in sentences:
        if place < len(tags):
            break
        place -= len(tags) + 1
    return InputError(
        f"the true tags {' '.join(tags[max(place - 2, 0) : place + 3])!r} have a "
        f"{str(tags[place])!r} that is part of no well-formed {scheme} entity: correct target, "
        "pass the scheme= that it is in, or pass strict=False"
    )


def _not_tags(name: str, sentence: Any) -> InputError:
    cure = (
        "split it, or if this is one sentence's tag, put that sentence in a list"
        if isinstance(sentence, str)
        else "replace ids by their names, and drop those of padding, such as -100"
    )
    return InputError(
        f'{name} must hold a list of tags such as "B-PER" for each sentence, got '
        f"{sentence!r:.60}: {cure}"
    )
