"""Counts the n-grams that a text shares with its references."""

import functools
import operator
from collections import Counter
from collections.abc import Sequence

Grams = Sequence[str]


def ngrams(units: Sequence[str], orders: int) -> list[Grams]:
    """The n-grams for each n from 1 to `orders`, as joined strings.

    `units` are characters, or words that each end in a space.
    """
    by_order = [units][:orders]
    for order in range(1, orders):
        by_order.append(list(map(operator.add, by_order[-1], units[order:])))
    return by_order


def word_ngrams(words: Sequence[str], orders: int) -> list[Grams]:
    return ngrams([f"{word} " for word in words], orders)


def matches(grams: Grams, *references: Grams) -> int:
    """Count the shared n-grams. Each count is clipped to its largest count in any reference."""
    distinct = set(grams)
    common = distinct.intersection(functools.reduce(operator.add, references))
    if len(distinct) == len(grams) or not common:  # the usual case for n > 1, with nothing to clip
        return len(common)
    counts, *limits = [map(Counter(text).__getitem__, common) for text in (grams, *references)]
    return sum(map(min, counts, map(max, *limits) if len(limits) > 1 else limits[0]))


def f_measure(shared: float, predicted: float, true: float) -> float:
    return 2 * shared / (predicted + true) if shared else 0.0
