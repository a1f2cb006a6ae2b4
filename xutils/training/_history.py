"""A history of metrics as JSON Lines, which only ever loses the line being written."""

import json
import warnings
from pathlib import Path
from typing import Any

from xutils._util import atomic_write, numbered_lines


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


def _parse(line: str) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError:
        return None
    return entry if isinstance(entry, dict) else None
