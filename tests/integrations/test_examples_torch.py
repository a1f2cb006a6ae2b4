import os
import re
import runpy
import sys
from unittest import mock

import pytest

from tests.libraries import ROOT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.filterwarnings("ignore:.*isinstance.treespec, LeafSpec.")
@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("lightning_digits", ["lightning"]),
        ("transformers_counting", ["transformers", "accelerate"]),
    ],
)
def test_the_example_learns(name, needs, tmp_path, monkeypatch, capsys):
    for library in needs:
        pytest.importorskip(library)
    monkeypatch.setattr(sys, "argv", [name, f"--folder={tmp_path}"])
    with mock.patch.dict(os.environ):  # in which Lightning keeps its seed
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    (accuracy,) = re.findall(r"^acc +([\d.]+)", capsys.readouterr().out, re.MULTILINE)
    assert float(accuracy) > 0.85  # guessing gives 0.1 at most
    assert any(tmp_path.iterdir())
