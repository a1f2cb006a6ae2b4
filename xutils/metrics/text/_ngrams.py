"""The n-grams that a text shares with its references."""

import functools
import operator
from collections import Counter
from collections.abc import Sequence

Grams = Sequence[str]


def ngrams(units: Sequence[str], orders: int) -> list[Grams]:
    """Of characters, or of words that each end in a space: those of order 1, of order 2, ..."""
    each = [units][:orders]
    for order in range(1, orders):
        each.append(list(map(operator.add, each[-1], units[order:])))
    return each


def word_ngrams(words: Sequence[str], orders: int) -> list[Grams]:
    return ngrams([f"{word} " for word in words], orders)


def matches(grams: Grams, *references: Grams) -> int:
    """Each counts at most as often as the reference that has it most often does."""
    distinct = set(grams)
    common = distinct.intersection(functools.reduce(operator.add, references))
    if len(distinct) == len(grams) or not common:  # as most are, above the first order
        return len(common)
    own, *theirs = [map(Counter(each).__getitem__, common) for each in (grams, *references)]
    return sum(map(min, own, map(max, *theirs) if len(theirs) > 1 else theirs[0]))


def f_measure(shared: float, predicted: float, true: float) -> float:
    return 2 * shared / (predicted + true) if shared else 0.0
