"""Metrics on 1, 2 and 3 real processes, against the references of the table."""

import math

import numpy as np
import pytest

from tests.distributed.programs import syncing as programs
from tests.metrics.every_metric import assert_reports
from tests.metrics.helpers import assert_same
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE


def test_every_metric_syncs_twice_and_with_an_empty_process(job, subtests):
    each = job[programs.every_state]
    for row in TABLE:
        with subtests.test(row.name):
            expected = row.expected(row.inputs())
            for outcome in [outcomes[row.name] for outcomes in each]:
                for result in outcome["results"]:
                    assert_same(result, expected)
                assert outcome["backends"] == {job.backend}
                np.testing.assert_equal(outcome["after"], outcome["before"])


def test_an_evaluator_of_every_metric_does_too(job, subtests):
    first, *others = job[programs.every_evaluator]
    for row in TABLE:
        with subtests.test(row.name):
            for report in first:
                assert_reports(report, row)
    for reports in others:
        np.testing.assert_equal(reports, first)


def test_text_and_queries_that_span_processes_sync(pair):
    for report in pair[programs.every_host_metric]:
        for row in HOST_TABLE:
            assert_reports(report, row)


def test_the_number_of_collectives_does_not_grow_with_the_metrics(pair):
    assert pair[programs.collectives_used] == [[(1, 1), (2, 1)]] * 2


def test_the_cases_that_other_libraries_get_wrong(pair):
    for results in pair[programs.known_cases]:
        assert results["padding"] == {"acc": 1 / 3}
        assert results["one has data"] == {"mean": 3.0}
        assert math.isnan(results["none has data"]["mean"])
        assert results["syncing midway"] == {"mean": 0.5}


def test_wide_sums_lose_no_bit(pair):
    assert pair[programs.wide_sums] == [{"sum": 2**40 + 3.125}] * 2


@pytest.mark.slow
def test_a_process_with_no_batch_learns_the_keys_of_a_loss(job_of, engine):
    expected = {"loss/kl": 3.0, "loss/ce": 4.0, "each/kl": [1, 2, 6, 3], "each/ce": [4, 4]}
    for report in job_of(engine, 3)[programs.found_keys]:
        np.testing.assert_equal(dict(report), expected)


def test_the_keys_of_a_function_sync_and_must_be_the_same_on_all_processes(pair):
    for report, refusal in pair[programs.function_keys]:
        assert (report["arrays/square"], report["each/size/value"]) == (5, 3)
        assert report["each/hit/low"] == pytest.approx(0.025**0.5)  # two of two, exactly
        assert refusal.matches(ValueError, "keys (hit) for some samples and the keys (hit, size)")


@pytest.mark.parametrize(
    ("case", "phrase"),
    [
        ("options", "acc is Accuracy() on process 0 and Accuracy(top_k=2) on process 1"),
        ("names", "mean1 is absent on process 0"),
        ("pure", "the metric is MAE() on process 0 and MSE() on process 1"),
        ("labels", "F1 'f1': 1 "),
        ("capacity", "1 samples did not fit into capacity=3"),
    ],
)
def test_what_is_wrong_on_one_process_is_an_error_on_all(pair, case, phrase):
    for outcomes in pair[programs.bad_states]:
        assert outcomes[case].matches(ValueError, phrase)


def test_a_process_that_cannot_take_part_tells_the_others(pair):
    innocent, culprit = (outcomes["state"] for outcomes in pair[programs.bad_states])
    assert culprit.matches(ValueError, "is another metric's")
    assert innocent.matches(RuntimeError, "sync failed on process 1", "is another metric's")


def test_evaluate_must_be_told_whether_to_sync_and_shows_one_bar(pair):
    for rank, (untold, own, shown) in enumerate(pair[programs.evaluating]):
        assert untold.matches(ValueError, "there are 2 processes, so sync must be given")
        assert own == {"mae": rank}
        assert bool(shown) == (rank == 0)


def test_host_metrics_sync_beside_the_others(pair):
    assert pair[programs.on_the_host] == [[{"length": 3, "n": 2}] * 2] * 2


def test_samples_keep_their_ids(pair):
    for report in pair[programs.named_samples]:
        assert report["error/id"].tolist() == ["a.wav", "ü" * 40, "c.wav"]
        assert (report["error/value"].tolist(), report.samples) == ([0.5, 1.5, 9], 3)


def test_the_positions_of_two_processes_are_different_units(pair):
    first, second = pair[programs.by_position]
    np.testing.assert_equal(first, second)
    for (report, comparison), samples in zip(first, (10, 3000), strict=True):
        assert report.samples == comparison.samples == samples
        assert report["mean/std_error"] == pytest.approx(0.5 / math.sqrt(samples), rel=0.1)
        assert (comparison["mean/difference"], comparison["mean/std_error"]) == (1, 0)
        assert comparison["mean/p_value"] == pytest.approx(
            max(2.0 ** (1 - samples), 2.0**-1022), abs=0
        )
