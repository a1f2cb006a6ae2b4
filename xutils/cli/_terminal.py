"""Escaping text for a terminal."""


def one_line(text: str) -> str:
    """Escape line breaks and control codes, so that a name from a file cannot inject any."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
