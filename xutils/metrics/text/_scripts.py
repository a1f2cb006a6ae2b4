"""Splits words in any writing system, and detects text that English tokenizers mishandle."""

import functools
import re
import unicodedata
from collections.abc import Iterable

_HAN_AND_KANA = (
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff"
)
_THAI_AND_OTHERS = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
_UNSPACED = _HAN_AND_KANA + _THAI_AND_OTHERS
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_UNSPACED_LETTER = re.compile(rf"(?=\w)(?:([{_HAN_AND_KANA}])|[{_THAI_AND_OTHERS}])")
_LATIN = re.compile("[\0-\u036f\u1e00-\u1eff\ufb00-\ufb06]")
_BEYOND_ASCII = re.compile(r"[^\0-\x7f](?<=[\w\u0300-\u036f])")  # a letter or an accent
_MAY_BE_PUNCTUATION = re.compile(r"[^\w\s]|_")
_COMMON_ENGLISH = re.compile(
    "a|the|of|and|to|in|on|at|for|with|from|that|this|it|is|are|was|were|has|have|had|his|her"
)

to_nfc = functools.partial(unicodedata.normalize, "NFC")
"""Normalize text to NFC, so that "é" equals "e" followed by a combining accent."""


def words_of(text: str) -> list[str]:
    """Split into runs of letters and digits. In a script without spaces, each letter is a word."""
    letter, marks = rf"[^\W_{_UNSPACED}]", _marks()
    return re.findall(rf"(?:{letter}+{marks}*)+|(?=\w)[{_UNSPACED}]{marks}*", to_nfc(text))


def spaced_out(text: str) -> str:
    """Put spaces around each letter of a script that is written without spaces."""
    return re.sub(f"[{_UNSPACED}]{_marks()}*", r" \g<0> ", text)


def without_punctuation(text: str) -> str:
    """Drop the characters of Unicode's P categories. Symbols, such as $ and +, stay."""
    return _MAY_BE_PUNCTUATION.sub(_drop_if_punctuation, text)


def _drop_if_punctuation(match: re.Match[str]) -> str:
    return "" if unicodedata.category(match[0]).startswith("P") else match[0]


def is_unspaced(text: str) -> bool:
    """Whether the text is mostly in a script without spaces, and was not split into words."""
    if text.isascii() or not _UNSPACED_CHARACTER.search(text):
        return False
    # A word has about two Han or kana characters, or four letters of the other scripts.
    words = sum(0.5 if is_han else 0.25 for is_han in _UNSPACED_LETTER.findall(text))
    pieces = text.split()
    unspaced = sum(1 for piece in pieces if _UNSPACED_CHARACTER.search(piece))
    return words >= 1.5 * unspaced and words > len(pieces) - unspaced


def is_not_latin(text: str) -> bool:
    """Whether most words of the text are in a script other than Latin."""
    if text.isascii() or not _BEYOND_ASCII.search(text):
        return False
    initials = [word[0] for word in words_of(text) if word[0].isalpha()]
    return 2 * sum(1 for initial in initials if _LATIN.match(initial)) < len(initials)


def needs_more_than_ascii(text: str) -> bool:
    """Whether the text's language needs letters beyond a to z.

    Accents in names and in a few loanwords do not count, because English has them too.
    """
    if text.isascii() or not _BEYOND_ASCII.search(text):
        return False
    if is_not_latin(text):
        return True
    words = words_of(text)
    accented = [word for word in _without_names(words) if _LATIN.match(word) and not word.isascii()]
    english = sum(1 for word in words if _COMMON_ENGLISH.fullmatch(word.lower()))
    return len(set(accented)) > 1 and len(accented) > english


def differ_in_normalization(first: str, second: str) -> bool:
    """Whether a letter outside of names is composed in one text and decomposed in the other."""
    if unicodedata.is_normalized("NFC", first) and unicodedata.is_normalized("NFC", second):
        return False
    letter = re.compile(f".(?:{_marks()}|[\u1160-\u11ff])*")  # the range is Hangul's jamo
    ours, theirs = (
        set(letter.findall(" ".join(_without_names(x.split())))) for x in (first, second)
    )
    return not set(map(to_nfc, ours - theirs)).isdisjoint(map(to_nfc, theirs - ours))


def _without_names(words: Iterable[str]) -> list[str]:
    return [word for word in words if not word[0].isupper() or word.isupper()]


@functools.cache
def _marks() -> str:
    """A pattern for accents, vowel signs and joiners, none of which `re` counts as a letter."""
    marks = [c for c in map(chr, range(0x20000)) if unicodedata.category(c).startswith("M")]
    return f"[{''.join(marks)}\u200c\u200d]"
