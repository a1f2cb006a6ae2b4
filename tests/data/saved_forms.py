"""The ways in which editors and shells save a list of lines."""

import pytest

FORMS = {
    "clean": lambda text: text.encode(),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "spaces": lambda text: ("  " + text.replace("\n", " \t\n ")).encode(),
    "joined": lambda text: (text.replace("\n", "\n\ufeff") + "\x1a").encode("utf-8-sig"),
}

every_form = pytest.mark.parametrize("saved", FORMS.values(), ids=FORMS)
