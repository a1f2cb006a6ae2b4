"""Finding each file's partners in the other folders."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from xutils._util import counted, repeated, warn_caller

_HIDDEN_BY_WINDOWS = {"thumbs.db", "desktop.ini"}


def paired_files(roots: Sequence[Path], suffixes: Collection[str]) -> dict[str, list[str]]:
    """A path in each of `roots` for every file, under its name in the first. Lone files pair."""
    for root in roots:
        root.stat()
    if not any(root.is_dir() for root in roots):
        return {roots[0].name: list(map(str, roots))}
    if files := [root for root in roots if not root.is_dir()]:
        raise ValueError(f"{files[0]} is a file beside a folder: give folders alone, or files")
    listed = [_names_in(root, suffixes) for root in roots]
    clashing = {stem for names in listed for stem in _told_apart_by_case(names)}
    keyed = [_by_key(root, names, clashing) for root, names in zip(roots, listed, strict=True)]
    for root, own in zip(roots, keyed, strict=True):
        for other, theirs in zip(roots, keyed, strict=True):
            if lone := [name for key, name in own.items() if key not in theirs]:
                more = f", nor have {len(lone) - 1:,} more" if len(lone) > 1 else ""
                raise ValueError(
                    f"{root / lone[0]} has no partner in {other}{more}: partners have the same "
                    "path there, but for the extension"
                )
    # In the order of the last folder, so that each system's files meet the same resamples.
    return {
        keyed[0][key]: [str(root / own[key]) for root, own in zip(roots, keyed, strict=True)]
        for key in keyed[-1]
    }


def _names_in(root: Path, suffixes: Collection[str]) -> list[str]:
    names: list[str] = []
    others: list[str] = []
    for path in _visible_files(root):
        kept = names if path.suffix.lower() in suffixes else others
        kept.append(path.relative_to(root).as_posix())
    if not names:
        example = f", but for example {min(others)}" if others else ""
        raise ValueError(f"{root} has no file that ends in {', '.join(suffixes)}{example}")
    if others:
        warn_caller(
            f"left out {counted(len(others), 'file')} of another type in {root}: "
            f"{', '.join(sorted(others)[:3])}{' ...' * (len(others) > 3)}"
        )
    return sorted(names)


def _visible_files(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        folders[:] = filter(_is_visible, folders)
        yield from (Path(parent, name) for name in files if _is_visible(name))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _HIDDEN_BY_WINDOWS


def _raise(error: OSError) -> NoReturn:
    raise error


def _stem(name: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def _told_apart_by_case(names: list[str]) -> list[str]:
    return repeated([stem.casefold() for stem in set(map(_stem, names))])


def _by_key(root: Path, names: list[str], clashing: Collection[str]) -> dict[str, str]:
    """Letter case is ignored, as Windows and macOS do, unless it tells two files apart."""
    keyed: dict[str, str] = {}
    for name in names:
        stem = _stem(name)
        key = stem if stem.casefold() in clashing else stem.casefold()
        if keyed.setdefault(key, name) != name:
            raise ValueError(
                f"{root / keyed[key]} and {root / name} would have the same partner: keep one"
            )
    return keyed
