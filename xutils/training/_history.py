"""A history of metrics as JSON Lines, which only ever loses the line being written."""

import json
import math
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xutils._util import append_line, atomic_write, by_flat_name, numbered_lines


def read_history(path: Path) -> list[dict[str, Any]]:
    entries = []
    for number, line in numbered_lines(path) if path.exists() else []:
        entry = _parse(line)
        if entry is not None:
            entries.append(entry)
        # A power cut may leave zeros where the data should have been.
        elif line.startswith(("{", "\0")):
            warnings.warn(f"{path}, line {number}: skipped a half-written entry", stacklevel=3)
        else:
            raise ValueError(
                f"{path}, line {number}: expected one JSON object on each line, "
                f"got {line[:40]!r}; correct or remove that line"
            )
    return entries


def drop_entries_after(path: Path, step: int) -> None:
    lines = _lines(path)
    kept = [line for line in lines if (_parse(line) or {}).get("step", step) <= step]
    if kept != lines:
        _rewrite(path, kept)


class Repeats:
    """Notices that a run has gone back, by a name that it records again at a step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: dict[str, set[int]] = {}
        self._last: dict[str, int] = {}
        self._repeated: set[str] = set()  # the names whose last value replaced one
        self._behind: dict[str, int] = {}  # those not recorded since the run went back to a step
        for entry in filter(None, map(_parse, _lines(path))):
            if isinstance(step := entry.pop("step", None), int):
                for name in entry:
                    self._steps.setdefault(name, set()).add(step)

    def make_way(self, names: Collection[str], step: int) -> set[str]:
        """Set aside the earlier values of those `names` that repeat at `step`.

        One repeat may be a baseline that each start records, so it replaces one value. A second in
        a row shows that the run has gone back: then the later values go too, and the names for
        which they do are returned. Several values that one run records at a step in a row all stay.
        """
        repeated = {
            name
            for name in names
            if step in self._steps.get(name, ()) and self._last.get(name) != step
        }
        if any(name in self._repeated and self._last[name] < step for name in repeated):
            self._behind = dict.fromkeys(self._steps, step)
        gone_back = {name for name in repeated if self._behind.get(name, math.inf) <= step}
        _set_aside(self._path, repeated - gone_back, step, step)
        _set_aside(self._path, gone_back, step, math.inf)
        for name in gone_back:
            self._steps[name] = {each for each in self._steps[name] if each < step}
        for name in names:
            self._steps.setdefault(name, set()).add(step)
            self._last[name] = step
            self._behind.pop(name, None)
        self._repeated = (self._repeated - set(names)) | (repeated - gone_back)
        return gone_back


def _set_aside(path: Path, names: set[str], first_step: int, last_step: float) -> None:
    kept, replaced = [], []
    for line in _lines(path) if names else ():
        entry = _parse(line) or {}
        step = entry.get("step")
        if not (isinstance(step, int) and first_step <= step <= last_step and names & entry.keys()):
            kept.append(line)
            continue
        gone = {name: entry.pop(name) for name in list(entry) if name in names}
        replaced.append(json.dumps({"step": step, **gone}))
        if len(entry) > 1:
            kept.append(json.dumps(entry))
    if replaced:
        append_line(path.with_suffix(".replaced.jsonl"), "\n".join(replaced), durable=True)
        _rewrite(path, kept)


def _lines(path: Path) -> list[str]:
    return [line for _, line in numbered_lines(path)] if path.exists() else []


def _rewrite(path: Path, lines: list[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def cells_of(entry: Mapping[str, Any]) -> dict[str, float | str]:
    """An entry's single numbers and texts, which are what a table or a plot takes."""
    flat = by_flat_name({name: _series(value) for name, value in entry.items()})
    return {name: value for name, value in flat.items() if isinstance(value, (int, float, str))}


def _series(value: Any) -> Any:
    """A curve for each class; a confusion matrix would make thousands."""
    is_row = isinstance(value, list) and all(isinstance(item, (int, float)) for item in value)
    return dict(enumerate(value)) if is_row else value


def _parse(line: str) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError:
        return None
    return entry if isinstance(entry, dict) else None
