"""The dict form of `rename=`. A prefix consists of whole keys, and `*` matches within one key."""

import re
from collections.abc import Iterable, Mapping

from xutils.backend import dotted


class Prefix:
    """One entry of the `rename=` dict."""

    def __init__(self, old: str, new: str | None) -> None:
        if not isinstance(old, str) or not isinstance(new, str | None):
            raise TypeError(f"rename must map a prefix to a prefix or None, got {old!r}: {new!r}")
        if "**" in old:
            raise ValueError(f"{old!r} of rename= has **: write one * for each key of the name")
        if new and new.count("*") not in (0, old.count("*")):
            raise ValueError(
                f"{new!r} of rename= must have one * for each * in {old!r}, or none; for anything "
                "else, pass a function as rename="
            )
        self.old, self._new = old, new
        keys = old.rstrip(".")
        # Whole keys, so that `layer1` is no prefix of `layer10`.
        pattern = "([^.]*)".join(map(re.escape, keys.split("*"))) + r"(?:\.|$)"
        self._pattern = re.compile(pattern if keys else "")
        depth = keys.count(".") + bool(keys)
        self.specificity = (depth, len(keys.replace("*", "")), -keys.count("*"))
        """The prefix with more keys wins, and then the one with more literal text."""

    def starts(self, name: str) -> bool:
        return bool(self._pattern.match(name))

    def starts_any(self, names: Iterable[str]) -> bool:
        return any(map(self.starts, names))

    def replaced_in(self, name: str) -> str | None:
        if self._new is None or not (match := self._pattern.match(name)):
            return None
        texts = iter(match.groups())
        start = re.sub(r"\*", lambda _: next(texts), self._new.rstrip("."))
        return dotted([start, name[match.end() :]])


class Prefixes:
    """The dict as a function from a name to its new name, or to None to leave the tensor out."""

    def __init__(self, rename: Mapping[str, str | None]) -> None:
        self.entries = [Prefix(old, new) for old, new in rename.items()]
        self._picks_a_subtree = "" in rename.values()

    def __call__(self, name: str) -> str | None:
        if not (matches := [prefix for prefix in self.entries if prefix.starts(name)]):
            return None if self._picks_a_subtree else name
        best = max(matches, key=lambda prefix: prefix.specificity)
        new = best.replaced_in(name)
        for rival in matches:
            if rival.specificity == best.specificity and rival.replaced_in(name) != new:
                raise ValueError(
                    f"{best.old!r} and {rival.old!r} of rename= match {name} equally well: add an "
                    "entry that spells out more of that name"
                )
        return new
