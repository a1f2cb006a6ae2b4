"""Tercom's edit distance, in which shifting a phrase is one edit (Snover et al., 2006).

The search is greedy, and aligns words only within a band around the diagonal. Its limits and the
way it breaks ties affect the result, so they are the same as sacrebleu's.
"""

import heapq
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

_MAX_PHRASE, _MAX_JUMP, _BAND, _MAX_TRIES = 10, 50, 25, 1000
_INFINITE = 2**29

Words = list[str]


class _Shift(NamedTuple):
    """A move of a phrase. Of shifts that save equally many edits, the smallest tuple wins."""

    minus_length: int
    start: int
    to: int

    def applied(self, words: Words) -> Words:
        length, start = -self.minus_length, self.start
        rest = words[:start] + words[start + length :]
        place = self.to - length if self.to > start + length else self.to
        return rest[:place] + words[start : start + length] + rest[place:]


class _Alignment:
    """The cheapest Levenshtein alignment of `words` with `reference` within the band."""

    def __init__(self, words: Words, reference: Words) -> None:
        rows = _banded_costs(words, reference)

        def cost(row: int, column: int) -> int:
            first, costs = rows[row]
            return costs[column - first] if 0 <= column - first < len(costs) else _INFINITE

        row, column = len(words), len(reference)
        self.words, self.distance = words, cost(row, column)
        self.is_right, self.is_matched = [False] * row, [False] * column
        self.after = [0] * (column + 1)
        """`after[i]` is the number of `words` that are aligned with `reference[:i]`."""
        while row and column:
            here, are_equal = cost(row, column), words[row - 1] == reference[column - 1]
            if here == cost(row - 1, column - 1) + (not are_equal):
                self.after[column] = row
                row, column = row - 1, column - 1
                self.is_right[row] = self.is_matched[column] = are_equal
            elif here == cost(row - 1, column) + 1:
                row -= 1
            else:
                self.after[column] = row
                column -= 1


def edits_with_shifts(words: Words, reference: Words) -> int:
    if not words or not reference:
        return len(words) + len(reference)
    places: dict[str, list[int]] = {}
    for place, word in enumerate(reference):
        places.setdefault(word, []).append(place)
    alignment, num_shifts, tries_left = _Alignment(words, reference), 0, _MAX_TRIES
    while True:
        shifts = list(itertools.islice(_candidates(alignment, reference, places), tries_left))
        tries_left -= len(shifts)
        better = _apply_best(set(shifts), alignment, reference) if tries_left else None
        if better is None:
            return num_shifts + alignment.distance
        alignment, num_shifts = better, num_shifts + 1


def _candidates(
    alignment: _Alignment, reference: Words, places: dict[str, list[int]]
) -> Iterator[_Shift]:
    """Yield shifts of misaligned phrases to places where the reference has them unmatched."""
    words, after = alignment.words, alignment.after
    for start, word in enumerate(words):
        same = places.get(word, [])
        near = slice(bisect_left(same, start - _MAX_JUMP), bisect_right(same, start + _MAX_JUMP))
        for place in same[near]:
            longest = min(_MAX_PHRASE, len(words) - start, len(reference) - place)
            is_right = is_matched = True
            for length in range(1, longest + 1):
                last, ref_last = start + length - 1, place + length - 1
                if words[last] != reference[ref_last]:
                    break
                is_right &= alignment.is_right[last]
                is_matched &= alignment.is_matched[ref_last]
                if not (is_right or is_matched or start < after[place + 1] <= start + length):
                    for to in dict.fromkeys(after[place : place + length + 1]):
                        yield _Shift(-length, start, to)


def _apply_best(shifts: set[_Shift], current: _Alignment, reference: Words) -> _Alignment | None:
    """The alignment after the shift that saves the most edits, or None if no shift saves any.

    The distance without a band is a fast lower bound, so only the best shifts need aligning.
    """
    from rapidfuzz.distance.Levenshtein import distance

    words, cutoff = current.words, current.distance - 1
    queue = sorted((distance(s.applied(words), reference, score_cutoff=cutoff), s) for s in shifts)
    while queue and queue[0][0] <= cutoff:
        bound, shift = heapq.heappop(queue)
        aligned = _Alignment(shift.applied(words), reference)
        if aligned.distance == bound:
            return aligned
        heapq.heappush(queue, (aligned.distance, shift))
    return None


def _banded_costs(words: Words, reference: Words) -> list[tuple[int, list[int]]]:
    """Levenshtein's table near its diagonal, as the first column and the costs of each row."""
    slope, columns = len(reference) / len(words), len(reference) + 1
    reach = math.ceil(slope / 2 + _BAND) if slope / 2 > _BAND else _BAND
    rows, before = [(0, list(range(columns)))], [None, *reference]
    for row, word in enumerate(words, start=1):
        centre, (offset, previous) = math.floor(row * slope), rows[-1]
        first, stop = max(0, centre - reach), min(columns, centre + reach)
        above = [_INFINITE, *previous][first - offset : stop - offset + 1]
        above += [_INFINITE] * (stop - first + 1 - len(above))
        costs, left = [], _INFINITE
        for expected, diagonal, up in zip(before[first:stop], above, above[1:], strict=False):
            left = min(diagonal + (expected != word), up + 1, left + 1)
            costs.append(left)
        rows.append((first, costs))
    return rows
