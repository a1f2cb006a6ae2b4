"""A longest common subsequence, by Hyyrö's bit-parallel recurrence (2004)."""

import math

_FEWEST_AT_ONCE = 1024


def places_of_longest_common(reference: list[str], words: list[str]) -> list[int]:
    """Its places in `reference`. Of several, it is the one that rouge-score finds.

    A column of the usual table is an integer whose bit i is 0 where the length grows at place i.
    Only the first column of each block is kept, so that long texts need no whole table.
    """
    size = max(_FEWEST_AT_ONCE, math.isqrt(len(words)))
    blocks = [words[start : start + size] for start in range(0, len(words), size)]
    firsts = [(1 << len(reference)) - 1]
    for block in blocks[:-1]:
        firsts.append(_columns(reference, block, firsts[-1])[-1][1])

    places, stop = [], len(reference)
    for block, first in zip(reversed(blocks), reversed(firsts), strict=True):
        for equal, column in reversed(_columns(reference, block, first)):
            stop = ((equal | ~column) & ((1 << stop) - 1)).bit_length()
            if stop and equal >> (stop - 1) & 1:
                stop -= 1
                places.append(stop)
    return places


def _columns(reference: list[str], words: list[str], column: int) -> list[tuple[int, int]]:
    """For each word after `column`: the bits of the places that equal it, and its column."""
    equal, every_place = dict.fromkeys(words, 0), (1 << len(reference)) - 1
    for place, word in enumerate(reference):
        if word in equal:
            equal[word] |= 1 << place
    columns = []
    for word in words:
        matched = column & equal[word]
        column = ((column + matched) | (column - matched)) & every_place
        columns.append((equal[word], column))
    return columns
