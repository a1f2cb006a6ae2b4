import re
import subprocess
import sys

import pytest
from PIL import Image

from tests.libraries import ROOT, environment


@pytest.mark.slow
def test_a_short_training_beats_bicubic_and_saves_the_picture(framework, tmp_path):
    name = {"torch": "torch", "jax": "flax"}[framework.name]
    script = ROOT / "examples" / "liif.py"
    run = subprocess.run(
        [sys.executable, script, "--frameworks", name, "--steps", "250"],
        cwd=tmp_path,
        env=environment(OMP_NUM_THREADS="1"),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    psnr = dict(re.findall(r"^(.+): PSNR (\S+) dB", run.stdout, re.MULTILINE))
    assert float(psnr[f"LIIF in {name}"]) > float(psnr["Bicubic"])
    with Image.open(tmp_path / "runs" / "liif" / "comparison.png") as picture:
        assert picture.width > picture.height > 500
