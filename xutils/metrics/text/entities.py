"""Scores of tagged entities, as seqeval computes them."""

import functools
import itertools
import re
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from xutils._engine import Batch, built_in
from xutils._util import InputError, check_choice, repeated
from xutils.backend import Array
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.corpus import CorpusMetric
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.host_samples import as_list
from xutils.metrics.text._inputs import is_list, unmasked_pairs

_SCORES = ("precision", "recall", "f1")

# Each tag is encoded as its prefix letter, in lower case if the previous tag has the same type.
# Entities are then the matches of a regular expression.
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
class EntityF1(CorpusMetric):
    """The `precision`, `recall` and `f1` of whole entities in tagged sentences.

    `precision = correct / predicted`, `recall = correct / true` and
    `f1 = 2 * correct / (predicted + true)`, with entities counted over the whole corpus. A
    predicted entity is correct if a true entity has the same type, start and end.

    Each sample is one sentence's list of tags. A tag outside the scheme raises an error, where
    seqeval would warn or guess the scheme. With `strict=True`, a true tag that belongs to no
    well-formed entity raises an error too. seqeval drops such a tag, so a model could miss it at no
    cost.

    Reference: Tjong Kim Sang and De Meulder, "Introduction to the CoNLL-2003 Shared Task:
    Language-Independent Named Entity Recognition", 2003. It equals seqeval's micro average.

    Args:
        strict: Whether only well-formed entities count. By default, as in conlleval, an "I-PER"
            after "O" also starts an entity. With True, malformed tags in `target` are an error.
        scheme: "IOB1", "IOB2", "IOE1", "IOE2", "IOBES" or "BILOU". None means IOB2 with `strict`,
            and otherwise accepts every scheme except BILOU.
        types: The entity types that also get scores of their own, such as `PER/f1`. A type that is
            neither present nor predicted scores NaN.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = [["B-PER", "I-PER", "O", "O"]], [["B-PER", "I-PER", "O", "B-LOC"]]
    >>> evaluator = xu.Evaluator({"ner": M.EntityF1(types=("PER",))})
    >>> evaluator.update(pred, target)
    >>> result = evaluator.compute()
    >>> result["ner/recall"], result["ner/PER/recall"]
    (0.5, 1.0)
    """

    strict: bool = False
    _: KW_ONLY
    scheme: str | None = None
    types: tuple[str, ...] = ()

    higher_is_better = True
    measures_on_host = True
    result_bounds = FRACTION
    _is_strict = False

    def check_options(self) -> None:
        check_choice("scheme", self.scheme, (None, *_SCHEMES))
        is_listed = isinstance(self.types, tuple) and all(isinstance(t, str) for t in self.types)
        if not is_listed or not all(self.types) or repeated(self.types):
            raise InputError(f'types must be distinct names like ("PER",), got {self.types!r}')
        if tags := [name for name in self.types if re.fullmatch("O|[BIESLU]-.+", name)]:
            raise InputError(f'types has the tag {tags[0]!r}: leave out "O", and the prefixes')

    def result_keys(self) -> tuple[str, ...]:
        return (*_SCORES, *[f"{name}/{score}" for name in self.types for score in _SCORES])

    def _width(self) -> int:
        return 3 * (1 + len(self.types))

    def _statistics(self, batch: Batch, pred: Any, target: Any) -> Array:
        """Count the correct, predicted and true entities: overall, then for each of `types`."""
        size, rows, *sides = unmasked_pairs(batch, pred, target)
        pred, target = map(_sentences, ("pred", "target"), sides)
        predicted, actual = self._entities("pred", pred), self._entities("target", target)
        for num_pred, num_true in zip(map(len, pred), map(len, target), strict=True):
            if num_pred != num_true:
                raise InputError(
                    f"a sentence has {num_pred} tags in pred and {num_true} in target: give both "
                    "one tag per word, and drop the tags of sub-words and padding"
                )
        ends, row_of = np.cumsum([len(tags) + 1 for tags in target]), np.array(rows, int)
        table = np.zeros((size, self._width()))
        for column, found in enumerate((predicted & actual, predicted, actual)):
            for place, name in enumerate((None, *self.types)):
                starts = [start for kind, start, _ in found if name in (None, kind)]
                entity_rows = row_of[np.searchsorted(ends, starts, side="right")]
                table[:, 3 * place + column] = np.bincount(entity_rows, minlength=size)
        return table

    def _entities(self, name: str, sentences: list[Any]) -> set[tuple[str, int, int]]:
        """Each entity's type, start and end, in the sentences joined with an "O" after each."""
        scheme = self.scheme or ("IOB2" if self.strict else "IOBES")
        tags: list[Any] = []
        for sentence in sentences:
            tags += sentence
            tags.append("O")
        letters, letter_of = ["O"] * len(tags), _tag_encoder(scheme)
        try:
            tagged = [place for place, tag in enumerate(tags) if tag != "O"]
            for place in tagged:
                letters[place] = letter_of(tags[place - 1], tags[place])
        except TypeError:
            bad = next(s for s in sentences if not all(isinstance(tag, str) for tag in s))
            raise _not_tags(name, bad) from None
        pattern = _SCHEMES[scheme][1] if self.strict else _LENIENT
        spans = list(map(re.Match.span, pattern.finditer("".join(letters))))
        # Dropping a malformed true entity would let the model miss it for free.
        if name == "target" and self.strict and sum(b - a for a, b in spans) < len(tagged):
            stray = min(set(tagged).difference(*itertools.starmap(range, spans)))
            raise _not_well_formed(sentences, stray, scheme)
        return {(tags[start][2:], start, end) for start, end in spans}

    def _scores(self, xp: Any, statistics: Array, count: Array) -> dict[str, Array]:
        scores = []
        for start in range(0, self._width(), 3):
            correct, predicted, true = xp.unstack(statistics[..., start : start + 3], axis=-1)
            is_absent = (predicted + true == 0) & (start > 0)
            totals = predicted, true, (predicted + true) / 2
            ratios = [safe_divide(xp, correct, total, self._is_strict) for total in totals]
            scores += [xp.where(is_absent, xp.nan, ratio) for ratio in ratios]
        return dict(zip(self.result_keys(), scores, strict=True))


@functools.cache
def _tag_encoder(scheme: str) -> Any:
    prefixes = _SCHEMES[scheme][0]

    @functools.lru_cache(2**14)
    def letter_of(before: str, tag: str) -> str:
        if not re.fullmatch(f"[{prefixes}](-.*)?", tag) or tag != tag.rstrip():
            raise InputError(
                f'got the tag {tag!r:.60}, but {scheme} tags are "O" or like "{prefixes[0]}-PER", '
                f"with a prefix from {', '.join(prefixes)}: rename the tags, or pass scheme= with "
                f"one of {', '.join(_SCHEMES)}"
            )
        return tag[0].lower() if tag[2:] == before[2:] else tag[0]

    return letter_of


def _sentences(name: str, samples: list[Any]) -> list[Any]:
    if set(map(type, samples)) <= {list, tuple}:
        return samples
    sentences = [as_list(sample) for sample in samples]
    for sentence in itertools.filterfalse(is_list, sentences):
        raise _not_tags(name, sentence)
    return sentences


def _not_well_formed(sentences: list[Any], place: int, scheme: str) -> InputError:
    """`place` is an index into the joined sentences, which have an "O" after each."""
    for tags in sentences:
        if place < len(tags):
            break
        place -= len(tags) + 1
    return InputError(
        f"the true tags {' '.join(tags[max(place - 2, 0) : place + 3])!r} have a "
        f"{str(tags[place])!r} that is part of no well-formed {scheme} entity: correct target, "
        "pass its scheme=, or pass strict=False"
    )


def _not_tags(name: str, sentence: Any) -> InputError:
    cure = (
        "split it, or if this is one sentence's tag, put that sentence in a list"
        if isinstance(sentence, str)
        else "replace ids by their names, and drop padding ids such as -100"
    )
    return InputError(
        f'{name} must hold a list of tags such as "B-PER" for each sentence, got '
        f"{sentence!r:.60}: {cure}"
    )
