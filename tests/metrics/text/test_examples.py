"""Real models through `evaluate`. They download 1.5 GB, once."""

import re
import subprocess
import sys

import pytest

from tests.libraries import ROOT, environment

pytestmark = [pytest.mark.slow, pytest.mark.torch]


def output_of(example, *options):
    pytest.importorskip("transformers")
    command = [sys.executable, ROOT / "examples" / example, *options]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_whisper_errs_more_in_noise():
    pytest.importorskip("piper")
    rows = re.findall(r"([\d.]+)\** \[([\d.]+), ([\d.]+)\] \| +12 ", output_of("transcribe.py"))
    quiet, noisy = ([*map(float, row)] for row in rows)
    assert all(low < value < high for value, low, high in (quiet, noisy))
    assert quiet[0] < 0.35 < noisy[0]


def test_bert_finds_most_entities_of_each_type():
    scores = dict(re.findall(r"^ner/(\S*f1) +([\d.]+)", output_of("tag_entities.py"), re.MULTILINE))
    assert list(scores) == ["f1", "PER/f1", "LOC/f1", "ORG/f1", "MISC/f1"]
    assert all(0.7 < float(score) <= 1 for score in scores.values())


def test_gpt2_predicts_better_than_distilgpt2_and_bfloat16_about_as_well():
    rows = [line.split("|")[1:-1] for line in output_of("language_models.py").splitlines()]
    header, *rows = [[cell.strip() for cell in row] for row in rows if row and "--" not in row[0]]
    assert [row[0] for row in rows] == ["distilgpt2", "distilgpt2, bfloat16", "gpt2"]

    def column(name):
        (place,) = [place for place, title in enumerate(header) if name in title]
        return [float(re.search(r"[\d.]+", row[place])[0]) for row in rows]

    for name, (low, high) in {"perplexity": (20, 200), "bits per byte": (1, 2)}.items():
        small, rounded, large = column(name)
        assert low < large < small < high
        assert rounded == pytest.approx(small, rel=0.1)
    assert column("samples") == [20] * 3
    assert min(column("ending")) > 0.45  # guessing scores 0.36
