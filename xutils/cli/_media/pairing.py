"""Pairing the files of several folders by name."""

import itertools
import os
import shlex
import string
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from xutils._util import pluralize, repeated, warn_caller
from xutils.cli._job import Request

_HIDDEN_BY_WINDOWS = {"thumbs.db", "desktop.ini"}
_PAIRING_RULE = (
    "partners have the same path in their folders, apart from the extension and any --pred-suffix "
    "or --target-suffix"
)


def paired_files(request: Request, extensions: Collection[str]) -> dict[str, list[str]]:
    """Map each file name of the first system to the paired paths: systems first, then targets.

    If the arguments are files instead of folders, they are paired whatever their names.
    """
    roots = [*request.systems, *request.targets]
    for root in roots:
        root.stat()
    if not any(root.is_dir() for root in roots):
        return {roots[0].name: list(map(str, roots))}
    if files := [root for root in roots if not root.is_dir()]:
        raise ValueError(f"{files[0]} is a file beside a folder: give only folders or only files")
    listed = [_names_in(root, extensions) for root in roots]
    suffixes = [request.pred_suffix] * len(request.systems)
    suffixes += [request.target_suffix] * len(request.targets)
    stems = [
        _stems(names, _without_extension(suffix or "", extensions))
        for names, suffix in zip(listed, suffixes, strict=True)
    ]
    clashing = {stem for folder in stems for stem in _told_apart_by_case(folder.values())}
    keyed = [_by_key(root, names, clashing) for root, names in zip(roots, stems, strict=True)]
    for root, names in zip(roots, keyed, strict=True):
        for other, other_names in zip(roots, keyed, strict=True):
            if unpaired := [name for key, name in names.items() if key not in other_names]:
                more = f", nor have {len(unpaired) - 1:,} more" if len(unpaired) > 1 else ""
                flags = _flags_that_pair(listed) if names.keys().isdisjoint(other_names) else None
                cure = f"pair them with {flags}" if flags else _PAIRING_RULE
                raise ValueError(f"{root / unpaired[0]} has no partner in {other}{more}: {cure}")
    # Follow the targets' order, so that the bootstrap resamples every system's files alike.
    return {
        keyed[0][key]: [str(root / names[key]) for root, names in zip(roots, keyed, strict=True)]
        for key in keyed[-1]
    }


def _names_in(root: Path, extensions: Collection[str]) -> list[str]:
    names: list[str] = []
    others: list[str] = []
    for path in _visible_files(root):
        kept = names if path.suffix.lower() in extensions else others
        kept.append(path.relative_to(root).as_posix())
    if not names:
        example = f", but for example {min(others)}" if others else ""
        raise ValueError(f"{root} has no file that ends in {', '.join(extensions)}{example}")
    if others:
        warn_caller(
            f"left out {pluralize(len(others), 'file')} of another type in {root}: "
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


def _nfc(text: str) -> str:
    """Normalize to NFC, because macOS may store an accent separately from its letter."""
    return unicodedata.normalize("NFC", text)


def _without_extension(suffix: str, extensions: Collection[str]) -> str:
    """Strip a file extension from a suffix flag: users may write x4.png for the suffix x4."""
    stem, dot, extension = suffix.rpartition(".")
    return _nfc(stem if (dot + extension).lower() in extensions else suffix)


def _stems(names: Iterable[str], suffix: str = "") -> dict[str, str]:
    """Map each name to its stem: the name without its extension and without `suffix`."""
    return {name: _remove_suffix(_nfc(name.rpartition(".")[0]), suffix) for name in names}


def _remove_suffix(stem: str, suffix: str) -> str:
    has_suffix = suffix and stem[-len(suffix) :].casefold() == suffix.casefold()
    return stem[: -len(suffix)] if has_suffix else stem


def _told_apart_by_case(stems: Iterable[str]) -> list[str]:
    return repeated([stem.casefold() for stem in set(stems)])


def _by_key(root: Path, stems: Mapping[str, str], clashing: Collection[str]) -> dict[str, str]:
    """Map pairing keys to file names. Keys ignore case, unless only case tells two files apart."""
    keyed: dict[str, str] = {}
    for name, stem in stems.items():
        key = stem if stem.casefold() in clashing else stem.casefold()
        if keyed.setdefault(key, name) != name:
            raise ValueError(
                f"{root / keyed[key]} and {root / name} would have the same partner: keep one"
            )
    return keyed


def _flags_that_pair(listed: Sequence[list[str]]) -> str | None:
    """Suggest suffix flags that would pair the folders. The last list holds the targets."""
    *systems, targets = [list(_stems(names).values()) for names in listed]
    pred_keys = {
        suffix: [_keys(stems, suffix) for stems in systems]
        for system in systems
        for suffix in _shared_suffixes(system)
    }
    target_keys = {suffix: _keys(targets, suffix) for suffix in _shared_suffixes(targets)}
    for pred, target in sorted(itertools.product(pred_keys, target_keys), key=_complexity):
        if pred.rstrip(string.digits) == target.rstrip(string.digits):
            continue  # img1 and img2 are different files
        wanted = target_keys[target]
        # A subset is enough: missing files are reported after the user adds the flags.
        if "" not in wanted and all(keys <= wanted or wanted <= keys for keys in pred_keys[pred]):
            flags = {"--pred-suffix": pred, "--target-suffix": target}
            return " ".join(f"{flag} {shlex.quote(text)}" for flag, text in flags.items() if text)
    return None


def _keys(stems: list[str], suffix: str) -> set[str]:
    return {_remove_suffix(stem, suffix).casefold() for stem in stems}


def _shared_suffixes(stems: list[str]) -> list[str]:
    """Return the endings that all stems share, except bare digits, which number the files."""
    name = stems[0].rpartition("/")[2]
    endings = (name[start:] for start in range(len(name), -1, -1))
    shared = itertools.takewhile(lambda end: all(stem.endswith(end) for stem in stems), endings)
    return [ending for ending in shared if not ending.isdigit()]


def _complexity(suffixes: tuple[str, str]) -> tuple[bool, bool, int]:
    """A sort key that prefers one flag to two, then whole words (_gen, _gt), then short text."""
    splits_a_word = any(suffix[:1].isalnum() for suffix in suffixes)
    return all(suffixes), all(suffixes) and splits_a_word, sum(map(len, suffixes))
