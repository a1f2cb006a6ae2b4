"""Tercom's count of edits, in which moving a phrase is one edit (Snover et al., 2006).

The search is greedy and its alignments keep to a band. Its limits and its order among equal moves
decide the result, and are sacrebleu's.
"""

import heapq
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_PHRASE, _FARTHEST, _BAND, _MOST_TRIES = 10, 50, 25, 1000
_OUTSIDE = 2**29

Words = list[str]


class _Move(NamedTuple):
    """Among moves that save as much, the smallest wins."""

    minus_length: int
    start: int
    to: int

    def applied(self, words: Words) -> Words:
        length, start = -self.minus_length, self.start
        rest = words[:start] + words[start + length :]
        place = self.to - length if self.to > start + length else self.to
        return rest[:place] + words[start : start + length] + rest[place:]


class _Alignment:
    """The cheapest one within the band."""

    def __init__(self, words: Words, reference: Words) -> None:
        rows = _banded_costs(words, reference)

        def cost(row: int, column: int) -> int:
            first, costs = rows[row]
            return costs[column - first] if 0 <= column - first < len(costs) else _OUTSIDE

        row, column = len(words), len(reference)
        self.words, self.distance = words, cost(row, column)
        self.is_right, self.is_matched = [False] * row, [False] * column
        self.after = [0] * (column + 1)
        """How many of the words come up to each start of the reference."""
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
    alignment, shifts, tries_left = _Alignment(words, reference), 0, _MOST_TRIES
    while True:
        moves = list(itertools.islice(_moves(alignment, reference, places), tries_left))
        tries_left -= len(moves)
        better = _after_the_best(set(moves), alignment, reference) if tries_left else None
        if better is None:
            return shifts + alignment.distance
        alignment, shifts = better, shifts + 1


def _moves(
    alignment: _Alignment, reference: Words, places: dict[str, list[int]]
) -> Iterator[_Move]:
    """Of each phrase with an error, to where the reference has that phrase and an error too."""
    words, after = alignment.words, alignment.after
    for start, word in enumerate(words):
        same = places.get(word, [])
        near = slice(bisect_left(same, start - _FARTHEST), bisect_right(same, start + _FARTHEST))
        for place in same[near]:
            longest = min(_LONGEST_PHRASE, len(words) - start, len(reference) - place)
            is_right = is_matched = True
            for length in range(1, longest + 1):
                last, its_last = start + length - 1, place + length - 1
                if words[last] != reference[its_last]:
                    break
                is_right &= alignment.is_right[last]
                is_matched &= alignment.is_matched[its_last]
                if not (is_right or is_matched or start < after[place + 1] <= start + length):
                    for to in dict.fromkeys(after[place : place + length + 1]):
                        yield _Move(-length, start, to)


def _after_the_best(moves: set[_Move], now: _Alignment, reference: Words) -> _Alignment | None:
    """None if no move saves an edit.

    The distance without a band is quick, and never larger. So only the leaders need aligning.
    """
    from rapidfuzz.distance.Levenshtein import distance

    most = now.distance - 1
    queue = sorted((distance(m.applied(now.words), reference, score_cutoff=most), m) for m in moves)
    while queue and queue[0][0] <= most:
        bound, move = heapq.heappop(queue)
        aligned = _Alignment(move.applied(now.words), reference)
        if aligned.distance == bound:
            return aligned
        heapq.heappush(queue, (aligned.distance, move))
    return None


def _banded_costs(words: Words, reference: Words) -> list[tuple[int, list[int]]]:
    """Levenshtein's table near its diagonal: each row's first column, and its costs from there."""
    slope, columns = len(reference) / len(words), len(reference) + 1
    reach = math.ceil(slope / 2 + _BAND) if slope / 2 > _BAND else _BAND
    rows, before = [(0, list(range(columns)))], [None, *reference]
    for row, word in enumerate(words, start=1):
        centre, (offset, previous) = math.floor(row * slope), rows[-1]
        first, stop = max(0, centre - reach), min(columns, centre + reach)
        above = [_OUTSIDE, *previous][first - offset : stop - offset + 1]
        above += [_OUTSIDE] * (stop - first + 1 - len(above))
        costs, left = [], _OUTSIDE
        for own, diagonal, up in zip(before[first:stop], above, above[1:], strict=False):
            left = min(diagonal + (own != word), up + 1, left + 1)
            costs.append(left)
        rows.append((first, costs))
    return rows
