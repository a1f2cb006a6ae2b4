"""Finding each file's partners in the other folders."""

import itertools
import os
import shlex
import string
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from xutils._util import counted, repeated, warn_caller
from xutils.cli._job import Request

_HIDDEN_BY_WINDOWS = {"thumbs.db", "desktop.ini"}
_PARTNERS = (
    "partners have the same path there, but for the extension and any --pred-suffix or "
    "--target-suffix"
)


def paired_files(request: Request, extensions: Collection[str]) -> dict[str, list[str]]:
    """For each file of the first system, by its name: each system's path, and then each target's.

    Single files pair whatever their names are.
    """
    roots = [*request.systems, *request.targets]
    for root in roots:
        root.stat()
    if not any(root.is_dir() for root in roots):
        return {roots[0].name: list(map(str, roots))}
    if files := [root for root in roots if not root.is_dir()]:
        raise ValueError(f"{files[0]} is a file beside a folder: give folders alone, or files")
    listed = [_names_in(root, extensions) for root in roots]
    suffixes = [request.pred_suffix] * len(request.systems)
    suffixes += [request.target_suffix] * len(request.targets)
    stems = [
        _stems(names, _without_extension(suffix or "", extensions))
        for names, suffix in zip(listed, suffixes, strict=True)
    ]
    clashing = {stem for own in stems for stem in _told_apart_by_case(own.values())}
    keyed = [_by_key(root, own, clashing) for root, own in zip(roots, stems, strict=True)]
    for root, own in zip(roots, keyed, strict=True):
        for other, theirs in zip(roots, keyed, strict=True):
            if lone := [name for key, name in own.items() if key not in theirs]:
                more = f", nor have {len(lone) - 1:,} more" if len(lone) > 1 else ""
                flags = _flags_that_pair(listed) if own.keys().isdisjoint(theirs) else None
                cure = f"pair them with {flags}" if flags else _PARTNERS
                raise ValueError(f"{root / lone[0]} has no partner in {other}{more}: {cure}")
    # In the order of the last folder, so that each system's files meet the same resamples.
    return {
        keyed[0][key]: [str(root / own[key]) for root, own in zip(roots, keyed, strict=True)]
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


def _composed(text: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _without_extension(suffix: str, extensions: Collection[str]) -> str:
    """A user may well write the suffix of 0001x4.png as x4.png."""
    stem, dot, extension = suffix.rpartition(".")
    return _composed(stem if (dot + extension).lower() in extensions else suffix)


def _stems(names: Iterable[str], suffix: str = "") -> dict[str, str]:
    """Each name without its extension, and without `suffix` if it has that."""
    return {name: _without(_composed(name.rpartition(".")[0]), suffix) for name in names}


def _without(stem: str, suffix: str) -> str:
    has_suffix = suffix and stem[-len(suffix) :].casefold() == suffix.casefold()
    return stem[: -len(suffix)] if has_suffix else stem


def _told_apart_by_case(stems: Iterable[str]) -> list[str]:
    return repeated([stem.casefold() for stem in set(stems)])


def _by_key(root: Path, stems: Mapping[str, str], clashing: Collection[str]) -> dict[str, str]:
    """Letter case is ignored, as Windows and macOS do, unless it tells two files apart."""
    keyed: dict[str, str] = {}
    for name, stem in stems.items():
        key = stem if stem.casefold() in clashing else stem.casefold()
        if keyed.setdefault(key, name) != name:
            raise ValueError(
                f"{root / keyed[key]} and {root / name} would have the same partner: keep one"
            )
    return keyed


def _flags_that_pair(listed: Sequence[list[str]]) -> str | None:
    """The suffix flags that pair the systems' files with the targets, which are listed last."""
    *systems, targets = [list(_stems(names).values()) for names in listed]
    pred_keys = {
        suffix: [_keys(stems, suffix) for stems in systems]
        for system in systems
        for suffix in _shared_suffixes(system)
    }
    target_keys = {suffix: _keys(targets, suffix) for suffix in _shared_suffixes(targets)}
    for pred, target in sorted(itertools.product(pred_keys, target_keys), key=_plainness):
        if pred.rstrip(string.digits) == target.rstrip(string.digits):
            continue  # img1 and img2 are different files
        true = target_keys[target]
        # A folder that lacks some files is reported once the others pair.
        if "" not in true and all(own <= true or true <= own for own in pred_keys[pred]):
            flags = {"--pred-suffix": pred, "--target-suffix": target}
            return " ".join(f"{flag} {shlex.quote(text)}" for flag, text in flags.items() if text)
    return None


def _keys(stems: list[str], suffix: str) -> set[str]:
    return {_without(stem, suffix).casefold() for stem in stems}


def _shared_suffixes(stems: list[str]) -> list[str]:
    """The endings that all names have. Digits alone are no suffix, as they number the files."""
    name = stems[0].rpartition("/")[2]
    endings = (name[start:] for start in range(len(name), -1, -1))
    shared = itertools.takewhile(lambda end: all(own.endswith(end) for own in stems), endings)
    return [ending for ending in shared if not ending.isdigit()]


def _plainness(suffixes: tuple[str, str]) -> tuple[bool, bool, int]:
    """One flag comes before two, and _gen with _gt before the shorter en with t."""
    splits_a_word = any(suffix[:1].isalnum() for suffix in suffixes)
    return all(suffixes), all(suffixes) and splits_a_word, sum(map(len, suffixes))
