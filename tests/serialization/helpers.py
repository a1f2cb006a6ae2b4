"""Helpers to compare trees exactly, run subprocesses, and edit files without xutils."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import xxhash

from tests.libraries import ROOT, environment


def assert_same(got, expected):
    """Assert that two trees have the same types, order, dtypes, shapes and bits."""
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tobytes() == expected.tobytes()
    elif isinstance(expected, (float, complex)):
        assert repr(got) == repr(expected)
    else:
        assert got == expected


def python(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run(command, **variables):
    result = subprocess.run(
        command, env=environment(**variables), cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result


def write_raw(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def rewrite(path, **fields):
    """Change fields of the header, and give it the checksum that it then needs."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    for name, text in {**fields, "checksum": "0" * 16}.items():
        header["__metadata__"][f"xutils.{name}"] = text
    checksum = xxhash.xxh3_64_hexdigest(json.dumps(header).encode())
    header["__metadata__"]["xutils.checksum"] = checksum
    write_raw(path, header, content[end:])


def flip(path, index=-1):
    content = bytearray(path.read_bytes())
    content[index] ^= 1
    path.write_bytes(content)
