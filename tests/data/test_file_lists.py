import pytest

from tests.data.saved_forms import every_form
from xutils.data import read_file_list

NAMES = ["clips/a 1.wav", "C:\\données\\b.wav", "音声/c\u2028d.wav"]


@every_form
def test_every_saved_form_gives_the_same_list(tmp_path, saved):
    (tmp_path / "list.txt").write_bytes(saved("\n".join(NAMES) + "\n"))
    assert read_file_list(tmp_path / "list.txt") == NAMES


def test_an_empty_file_is_an_empty_list(tmp_path):
    (tmp_path / "list.txt").touch()
    assert read_file_list(str(tmp_path / "list.txt")) == []


def test_a_legacy_code_page_is_named_and_never_guessed(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes("a.wav\r\ncafé.wav\r\n".encode("cp1252"))
    with pytest.raises(
        ValueError, match=r"list.txt, line 2: .*encoding=, or save the file as UTF-8"
    ):
        read_file_list(path)
    assert read_file_list(path, encoding="cp1252") == ["a.wav", "café.wav"]


def test_utf16_appended_to_utf8_is_refused(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes(b"clips/a.wav\n" * 10 + "b.wav\r\n".encode("utf-16-le"))
    with pytest.raises(ValueError, match=r"line 11: .*mixes encodings.*encoding="):
        read_file_list(path)


def test_colour_codes_are_not_taken_for_utf16(tmp_path):
    (tmp_path / "list.txt").write_text("\x1b[1ma\x1b[0m\n\x1b[31mb\x1b[0m\n")
    assert read_file_list(tmp_path / "list.txt") == ["\x1b[1ma\x1b[0m", "\x1b[31mb\x1b[0m"]
