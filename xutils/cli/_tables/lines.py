"""Plain text: a sample on each line, Kaldi's `id text` lines, and CoNLL's columns."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from xutils.cli._tables.records import from_pairs, from_records
from xutils.cli._tables.scratch import Scratch
from xutils.cli._tables.source import Source
from xutils.cli._tables.text import lines_of

_LINES_CHECKED = 1000
_TAG = re.compile(r"O|[BIESLU](-.+)?")
_CONLL_NOTE = re.compile(r"-DOCSTART-|# \S+ = ")
_HEADER = re.compile(r'[\w."-]*([,;|])[\w."-][\w.,;|"-]*')
_COLUMN_NAME = re.compile(
    r"(?i)(\w+_)?(pred(icted|iction)?|label|target|class|hypothesis|reference|text)s?|y_true"
)
_QUOTED = re.compile(r'"([^"]|"")*"')
_MARKUP = re.compile(r"<(\?xml|!DOCTYPE|html|(ref|src|tst)set|DOC)\b|WEBVTT|[\d:,.]+ --> ")


def plain_lines(scratch: Scratch, path: Path, is_stated: bool, has_tags: bool) -> Source:
    """Read a sample per line. Without --format lines, reject a file that looks structured."""
    lines = lines_of(path)
    head = list(itertools.islice(lines, _LINES_CHECKED))
    if not is_stated:
        _refuse_structure(path, head, has_tags)
        _refuse_one_column(path, [line.strip() for line in head])
    return from_records(scratch, path, itertools.chain(head, lines), "line")


def kaldi(scratch: Scratch, path: Path) -> Source:
    numbers: list[int] = []

    def utterances() -> Iterator[tuple[str, str]]:
        for number, line in enumerate(lines_of(path), 1):
            if words := line.split(maxsplit=1):
                numbers.append(number)
                yield words[0], "".join(words[1:]).rstrip()

    return dataclasses.replace(from_pairs(scratch, path, utterances()), lines=lambda: numbers)


def transcripts(
    scratch: Scratch, folder: Path, files: Mapping[str, str], is_stated: bool
) -> Source:
    """Read each file of a folder as one sample, whose id is the file's name."""

    def text_of(path: Path) -> str:
        lines = list(lines_of(path))
        if not is_stated:
            _refuse_structure(path, lines[:_LINES_CHECKED], has_tags=False)
        return "\n".join(filter(None, map(str.strip, lines)))

    pairs = ((name, text_of(Path(path))) for name, path in files.items())
    return dataclasses.replace(from_pairs(scratch, folder, pairs), row_name="file")


def conll(scratch: Scratch, path: Path, names: Sequence[str]) -> Source:
    """Read a row per sentence. Columns are named by number: 1 is the first, and -1 the last."""
    places = sorted({name for name in names if re.fullmatch(r"-?[1-9]\d*", name)} | {"-1"})
    if unknown := set(names) - set(places):
        raise ValueError(
            f"CoNLL's columns are numbered from 1, or back from -1, got {min(unknown)}"
        )

    def sentences() -> Iterator[dict[str, list[str]]]:
        rows = ((number, _cells(line)) for number, line in enumerate(lines_of(path), 1))
        for is_sentence, group in itertools.groupby(rows, lambda row: bool(row[1])):
            if is_sentence:
                tokens = list(group)
                yield {place: [cell(place, *token) for token in tokens] for place in places}

    def cell(place: str, number: int, cells: list[str]) -> str:
        if abs(index := int(place)) > len(cells):
            raise ValueError(f"{path}, line {number}: it has no column {place}")
        return cells[index - (index > 0)]

    source = from_records(scratch, path, sentences(), "sentence")
    return dataclasses.replace(source, values=source.find(["-1"]))


def _cells(line: str) -> list[str]:
    return [] if _CONLL_NOTE.match(line) or line.isspace() else re.findall(r"[^ \t]+", line)


def _refuse_structure(path: Path, head: list[str], has_tags: bool) -> None:
    lines = [line for line in map(str.strip, head) if line]
    if lines and (found := _structure(lines, has_tags)):
        raise ValueError(f"{path} {found}. To score each whole line, pass --format lines")


def _refuse_one_column(path: Path, lines: list[str]) -> None:
    """Reject a one-column CSV file. It has no separator, but a header or quotes give it away."""
    if len(lines) < 2:
        return
    first, *rest = lines
    is_name = _COLUMN_NAME.fullmatch(first[:200]) and first not in rest
    # pandas names an unnamed column 0. A first line "0" is a sample only among other integers.
    if is_name or (first == "0" and not any(line.lstrip("-").isdecimal() for line in rest)):
        raise ValueError(
            f"{path} starts with the header {first!r}: name that column by --pred-column or "
            "--target-column. To score the first line too, pass --format lines"
        )
    marked = [line for line in lines if "," in line or '"' in line]
    if len(marked) > 1 and all(_QUOTED.fullmatch(x) and re.search('[,"]', x[1:-1]) for x in marked):
        raise ValueError(
            f"{path} has CSV's quotes around its lines with commas: add a header, and name it by "
            "--pred-column or --target-column. To score the quotes too, pass --format lines"
        )


def _structure(lines: list[str], has_tags: bool) -> str | None:
    """If the first lines are not plain text, return what they look like and the cure."""
    first, words = lines[0], [line.split() for line in lines]
    several = len(lines) > 1
    if _is_json(first) or first in ("{", "[") or first.startswith(('{"', '[{"')):
        return "holds JSON: pass --format json or --format jsonl"
    if any(map(_MARKUP.match, lines[:3])):
        return "holds markup or subtitles: save the text alone"
    if has_tags:
        is_column = several and max(map(len, words)) == 1
        has_words = several and not any(_TAG.fullmatch(line[0]) for line in words[:2])
        return "has a token on each line: pass --format conll" if is_column or has_words else None
    if len(words[0]) > 1 and all(re.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?", word) for word in words[0]):
        return "has a row of numbers on each line: save it as .npy, or as CSV with a header"
    if _are_ids([line[0] for line in words]) and max(map(len, words)) > 1:
        return "starts each line with an id: pass --format kaldi, or for a table, name its column"
    ends = [line[-1] for line in words]
    if all(re.fullmatch(r"\((?!\d{4}\))\S+\)", end) for end in ends) and _are_ids(ends):
        return "ends each line with an id: move the id to the start, and pass --format kaldi"
    header = _HEADER.fullmatch(first[:200])
    separator = header[1] if header else "\t"
    if several and all(separator in line for line in lines):
        return "is a table: name its column by --pred-column or --target-column"
    return None


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), (dict, list))
    except (ValueError, RecursionError):
        return False


def _are_ids(words: list[str]) -> bool:
    """Whether the words look like ids. With only one line, a plain number does not count as one."""
    mark = r"[\d_]" if len(words) > 1 else r"[^\W\d]-?[\d_]|\d-\d+-\d"
    return len(set(words)) == len(words) and all(re.search(mark, word) for word in words)
