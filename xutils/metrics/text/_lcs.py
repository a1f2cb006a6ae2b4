"""A longest common subsequence, by Hyyrö's bit-parallel recurrence (2004)."""

import math

_MIN_BLOCK = 1024


def lcs_indices(reference: list[str], words: list[str]) -> list[int]:
    """The indices in `reference` of a longest common subsequence. Ties go as in rouge-score.

    A column of the dynamic programming table is an integer whose bit i is 0 if the length grows at
    index i. Only the first column of each block is kept, so long texts never need the whole table.
    """
    size = max(_MIN_BLOCK, math.isqrt(len(words)))
    blocks = [words[start : start + size] for start in range(0, len(words), size)]
    first_columns = [(1 << len(reference)) - 1]
    for block in blocks[:-1]:
        first_columns.append(_columns(reference, block, first_columns[-1])[-1][1])

    indices, stop = [], len(reference)
    for block, first in zip(reversed(blocks), reversed(first_columns), strict=True):
        for equal, column in reversed(_columns(reference, block, first)):
            stop = ((equal | ~column) & ((1 << stop) - 1)).bit_length()
            if stop and equal >> (stop - 1) & 1:
                stop -= 1
                indices.append(stop)
    return indices


def _columns(reference: list[str], words: list[str], column: int) -> list[tuple[int, int]]:
    """Continue the table from `column`.

    For each word, returns a bit mask of where `reference` has that word, and the word's column.
    """
    equal, all_bits = dict.fromkeys(words, 0), (1 << len(reference)) - 1
    for index, word in enumerate(reference):
        if word in equal:
            equal[word] |= 1 << index
    columns = []
    for word in words:
        matched = column & equal[word]
        column = ((column + matched) | (column - matched)) & all_bits
        columns.append((equal[word], column))
    return columns
