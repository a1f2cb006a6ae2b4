"""Words in any script, and the texts that an English tokenizer cannot read."""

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

composed = functools.partial(unicodedata.normalize, "NFC")
"""One spelling for text that is canonically equivalent, as "é" and "e" with an accent are."""


def words_of(text: str) -> list[str]:
    """Runs of letters and digits. In a script without spaces, each letter is a word."""
    letter, marks = rf"[^\W_{_UNSPACED}]", _marks()
    return re.findall(rf"(?:{letter}+{marks}*)+|(?=\w)[{_UNSPACED}]{marks}*", composed(text))


def spaced_out(text: str) -> str:
    """With spaces around each letter of a script that is written without them."""
    return re.sub(f"[{_UNSPACED}]{_marks()}*", r" \g<0> ", text)


def without_punctuation(text: str) -> str:
    """Without the characters of Unicode's P categories. Symbols, such as $ and +, stay."""
    return _MAY_BE_PUNCTUATION.sub(_unless_punctuation, text)


def _unless_punctuation(match: re.Match[str]) -> str:
    return "" if unicodedata.category(match[0]).startswith("P") else match[0]


def is_unspaced(text: str) -> bool:
    """Whether most of it is in a script without spaces, and has not been split into words."""
    if text.isascii() or not _UNSPACED_CHARACTER.search(text):
        return False
    # A word has about two Han or kana characters, or four letters of the other scripts.
    words = sum(0.5 if is_han else 0.25 for is_han in _UNSPACED_LETTER.findall(text))
    pieces = text.split()
    unspaced = sum(1 for piece in pieces if _UNSPACED_CHARACTER.search(piece))
    return words >= 1.5 * unspaced and words > len(pieces) - unspaced


def is_not_latin(text: str) -> bool:
    """Whether most of its words are in another script."""
    if text.isascii() or not _BEYOND_ASCII.search(text):
        return False
    initials = [word[0] for word in words_of(text) if word[0].isalpha()]
    return 2 * sum(1 for initial in initials if _LATIN.match(initial)) < len(initials)


def needs_more_than_ascii(text: str) -> bool:
    """Whether its language has letters beyond a to z. English has them in names and loanwords."""
    if text.isascii() or not _BEYOND_ASCII.search(text):
        return False
    if is_not_latin(text):
        return True
    words = words_of(text)
    accented = [word for word in _without_names(words) if _LATIN.match(word) and not word.isascii()]
    english = sum(1 for word in words if _COMMON_ENGLISH.fullmatch(word.lower()))
    return len(set(accented)) > 1 and len(accented) > english


def spell_a_letter_differently(first: str, second: str) -> bool:
    """Whether a letter is composed in one and decomposed in the other, outside of names."""
    if unicodedata.is_normalized("NFC", first) and unicodedata.is_normalized("NFC", second):
        return False
    letter = re.compile(f".(?:{_marks()}|[\u1160-\u11ff])*")  # or a Hangul syllable, in its parts
    ours, theirs = (
        set(letter.findall(" ".join(_without_names(x.split())))) for x in (first, second)
    )
    return not set(map(composed, ours - theirs)).isdisjoint(map(composed, theirs - ours))


def _without_names(words: Iterable[str]) -> list[str]:
    return [word for word in words if not word[0].isupper() or word.isupper()]


@functools.cache
def _marks() -> str:
    """A pattern for accents, vowel signs and joiners, none of which `re` counts as a letter."""
    marks = [c for c in map(chr, range(0x20000)) if unicodedata.category(c).startswith("M")]
    return f"[{''.join(marks)}\u200c\u200d]"
