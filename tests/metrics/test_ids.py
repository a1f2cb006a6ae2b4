"""The words in which string ids are stored."""

import numpy as np
import pytest

from xutils.metrics._common.encoders import IdEncoder

TEXTS = [
    [""],
    ["a", "", "bcd"],
    ["x" * 28, "y"],
    ["y", "x" * 29],
    ["é文😀", "\ud800"],
    ["a\0b", "c"],
]
FORMS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "objects": lambda texts: np.array(texts, object),
    "scalars": lambda texts: list(np.array(texts)),
    "column": lambda texts: [[text] for text in texts],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("texts", TEXTS, ids=ascii)
def test_a_string_is_its_length_and_its_padded_utf8(texts, form):
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    size = 28 if max(map(len, encoded)) <= 28 else 60
    expected = [len(own).to_bytes(4, "little") + own.ljust(size, b"\0") for own in encoded]
    words = IdEncoder()("id", FORMS[form](texts), False)
    assert words.dtype == np.int32
    assert [row.astype("<i4").tobytes() for row in words] == expected
