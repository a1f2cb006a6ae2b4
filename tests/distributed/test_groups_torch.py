"""What only torch has: subgroups and the DataLoader."""

import pytest

from tests.distributed.programs import groups_torch as programs
from tests.libraries import sizes


@pytest.mark.slow
def test_a_subgroup_leaves_the_other_processes_out(job_of):
    outside, *members = job_of("torch", 3)[programs.subgroups]
    assert outside["outsider"].matches(ValueError, "that this process belongs to")
    for rank, member in enumerate(members):
        assert member == {
            "position": (rank, 2),
            "shard": [2 * rank, 2 * rank + 1],
            "sum": 3,
            "gathered": [1, 2],
            "broadcast": 1,
            "state": 3,
            "report": {"mae": 1.5},
        }


@pytest.mark.slow
def test_a_process_that_never_calls_is_an_error_after_the_timeout(job_of):
    (outcome,) = job_of("torch", 3).result(programs.silence, 0)
    assert outcome.matches(RuntimeError, "barrier failed on process 0", "in time", "Timed out")


@pytest.mark.parametrize("size", sizes(1, 2, 3))
def test_a_shard_in_a_data_loader_gives_each_sample_once_and_in_order(job_of, size):
    for under_ddp_and_fsdp in job_of("torch", size)[programs.data_loader]:
        for report in under_ddp_and_fsdp:
            assert report["mae"] == 5
            assert report["each"].tolist() == list(range(11))


def test_a_compiled_sharded_model_takes_last_batches_of_8_and_7(job_of):
    assert job_of("torch", 2)[programs.uneven_last_batches] == [{"sum": 31}] * 2


def test_ddp_waits_for_no_process_that_has_no_batch_or_does_not_evaluate(job_of):
    first, second = (pytest.approx({"mae": mean}, rel=1e-4) for mean in (10, 20))
    outcomes = job_of("torch", 2)[programs.replicas_with_buffers]
    assert outcomes == [(first, None, 2), (first, second, 2)]


def test_a_sharded_model_takes_its_inputs_by_name(job_of):
    assert job_of("torch", 2)[programs.sharded_with_named_inputs] == [{"sum": 8}] * 2


def test_the_norm_of_sharded_gradients_is_that_of_the_whole(job_of):
    for whole, sharded, mixed in job_of("torch", 2)[programs.gradient_norms]:
        assert sharded == pytest.approx(whole, rel=1e-6)
        assert mixed == pytest.approx((4 * 2**2 + 4 + 4**2) ** 0.5)


def test_a_dtensor_is_refused_with_a_cure_that_works(job_of):
    refusals, cured = job_of("torch", 1).result(programs.dtensor_inputs, 0)
    causes = ["pred is a DTensor"] * 2 + ["target is a DTensor", "the network takes no DTensor"]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert refusal.matches(ValueError, cause, ".to_local()")
    assert cured == {"mae": 2}
