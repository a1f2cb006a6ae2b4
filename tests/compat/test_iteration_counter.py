import argparse
import json
import os

import pytest

from tests.data.saved_forms import every_form
from xutils.compat import IterationCounter


@pytest.fixture
def counter(tmp_path):
    def make(**options):
        parser = IterationCounter.modify_commandline_options(argparse.ArgumentParser(), True)
        opt = parser.parse_args([])
        vars(opt).update(checkpoints_dir=tmp_path, name="run", dataset_mode="single", batch_size=12)
        vars(opt).update(isTrain=True, continue_train=True, resume_iter="latest")
        vars(opt).update({"pretrained_name": None, **options})
        return IterationCounter(opt)

    return make


@pytest.fixture
def record(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / "iter.txt"


def test_events_fall_where_the_originals_do(counter, data):
    case = json.loads((data / "compat-values.json").read_text())["iteration_counter"]
    counter = counter(**case["options"])
    seen = {name: [] for name in case["true_at_steps"]}
    while not counter.completed_training():
        for name, steps in seen.items():
            if getattr(counter, name)():
                assert getattr(counter, name)()
                steps.append(counter.steps_so_far)
        counter.record_one_iteration()
    assert (seen, counter.steps_so_far) == (case["true_at_steps"], case["final_steps"])


def test_the_options_and_their_defaults():
    parser = IterationCounter.modify_commandline_options(argparse.ArgumentParser(), is_train=True)
    assert vars(parser.parse_args(["--print_freq", "7"])) == {
        "total_nimgs": 25000000,
        "save_freq": 50000,
        "evaluation_freq": 50000,
        "print_freq": 7,
        "display_freq": 1600,
    }


def test_a_run_continues_from_its_last_saved_count(counter, capsys):
    first = counter(dataset_mode="unaligned_pairs", save_freq=100)
    assert (first.steps_so_far, first.batch_size) == (0, 24)
    assert "starting from iteration 0" in capsys.readouterr().out
    for _ in range(7):
        first.record_one_iteration()
    assert f"120, to {first.iter_record_path}" in capsys.readouterr().out
    assert counter().steps_so_far == 120
    assert "Resuming from iteration 120" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resume_iter": "50k"}, 50000),
        ({"resume_iter": "1200"}, 1200),
        ({"pretrained_name": "other"}, 0),
        ({"isTrain": False}, 0),
        ({"continue_train": False}, 0),
    ],
)
def test_where_the_file_is_not_read(counter, record, options, expected):
    record.write_text("77\n")
    assert counter(**options).steps_so_far == expected


@every_form
def test_the_file_reads_the_same_however_it_was_saved(counter, record, saved):
    record.write_bytes(saved("50016\n"))
    assert counter().steps_so_far == 50016


@pytest.mark.parametrize(
    "content", [b"", b"\0\0\0", b"12x", b"-5", b"12\n24\n", b"50.016", b"\xff"]
)
def test_a_damaged_file_is_an_error(counter, record, content):
    record.write_bytes(content)
    with pytest.raises(ValueError, match=r"iter\.txt"):
        counter()


def test_an_unknown_resume_point_is_an_error(counter):
    with pytest.raises(ValueError, match="resume_iter must be like"):
        counter(resume_iter="best")


def test_a_failed_write_leaves_the_old_count(counter, record, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    record.write_text("77\n")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        counter(resume_iter="50k").record_one_iteration()
    assert record.read_text() == "77\n"


def test_time_per_image_is_smoothed_and_needs_no_gpu(counter, clock):
    counter = counter()
    for seconds in (12, 24):
        with counter.time_measurement("train"):
            clock.now += seconds
    assert counter.time_measurements == {"train": pytest.approx(0.98 * 1 + 0.02 * 2)}
