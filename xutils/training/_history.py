"""A history of metrics as JSON Lines, which only ever loses the line being written."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xutils._util import atomic_write, by_flat_name, numbered_lines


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
    lines = [line for _, line in numbered_lines(path)] if path.exists() else []
    kept = [line for line in lines if (_parse(line) or {}).get("step", step) <= step]
    if kept != lines:
        with atomic_write(path) as file:
            file.writelines(f"{line}\n".encode() for line in kept)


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
