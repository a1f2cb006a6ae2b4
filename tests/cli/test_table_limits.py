"""A table's rows do not make memory grow. Past a limit, there is one line and no traceback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import capped_refusal, on_linux, refusal, scores
from tests.libraries import environment

COLUMNS = ("--pred-column", "p", "--target-column", "t")
WITH_STATUS = """
from pathlib import Path
from xutils.cli import main
try:
    main()
finally:
    print(Path("/proc/self/status").read_text())
"""
LONG = "x" * 17 * 2**20


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [("a.csv", "p,t\na,a\n", ",a\n"), ("b.csv", "", ""), ("a.jsonl", '{"t": "a", "p": "', '"}\n')],
)
def test_a_long_row_is_refused(name, start, end):
    Path(name).write_text(start + LONG * 2 + end)
    assert "past the limit of 16 MiB" in refusal("score", name, *COLUMNS, "-m", "accuracy")


def test_a_row_of_a_long_document_is_read():
    Path("a.csv").write_text(f"p,t,doc\na,a,{LONG[: 15 * 2**20]}\n" + "a,b,c\n" * 3)
    assert scores("a.csv", *COLUMNS, "-m", "accuracy") == {"accuracy": 0.25}


def test_a_long_line_is_refused():
    Path("a").write_text(LONG)
    assert "a, line 1: a row is past the limit of 16 MiB" in refusal("score", "a", "a", "-mwer")


@on_linux
@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy", "a.txt"])
def test_a_huge_file_is_refused_before_it_is_read(name):
    Path(name).touch()
    os.truncate(name, 65 * 2**30)  # sparse, so it takes no room
    assert "past the limit of 64 GiB" in refusal("score", name, name, "-m", "mae")


def test_too_many_columns_labels_or_groups_are_refused():
    Path("a.csv").write_text("p,t" + ",c" * 50_000 + "\n")
    assert "limit of 50,000 columns" in refusal("score", "a.csv", *COLUMNS, "-m", "mae")
    Path("a.csv").write_text("p,t,g\n" + "".join(f"{i},{i},{i}\n" for i in range(10_001)))
    flags = ("score", "a.csv", *COLUMNS, "-m")
    assert "limit of 10,000 by 10,000" in refusal(*flags, "confusion_matrix")
    assert "limit of 10,000 groups" in refusal(*flags, "mae", "--group", "g")
    np.save("a.npy", np.arange(1_000_001))
    assert "1,000,000 distinct labels" in refusal("score", "a.npy", "a.npy", "-m", "accuracy")


def test_no_copy_is_left_behind(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    Path("a.csv").write_text("p,t\n1,a\n")
    assert scores("a.csv", *COLUMNS[:2], "-m", "mean") == {"mean": 1}
    assert "not a number" in refusal("score", "a.csv", *COLUMNS, "-m", "mae")
    assert not list(Path("scratch").iterdir())


@on_linux
@pytest.mark.slow
def test_running_out_of_memory_is_one_line():
    Path("a.json").write_text('{"p": [' + "[]," * 20_000_000 + '[]], "t": []}')
    line = capped_refusal("a.json", *COLUMNS, "-m", "mae", limits="ulimit -v 1200000")
    assert "out of memory" in line


@on_linux
@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    def peak(rows):
        Path("a.csv").write_text("p,t\n" + "0.123456789012345,0.987654321098765\n" * rows)
        command = [sys.executable, "-c", WITH_STATUS, "score", "a.csv", *COLUMNS, "-m", "mae"]
        status = subprocess.check_output(command, text=True, env=environment())
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    # DuckDB's buffers are full from 3 million rows on. A row is 16 bytes as float64.
    assert (peak(9_000_000) - peak(3_000_000)) / 6_000_000 < 8
