"""Both trainers on two real processes."""

import importlib

import pytest

from tests.distributed import jobs
from tests.integrations.samples import confusion, expected

pytestmark = pytest.mark.slow


def job_fixture(name, *needed):
    """The programs for that library, and what they gave."""

    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        for library in (name, *needed):
            pytest.importorskip(library)
        programs = importlib.import_module(f"tests.distributed.programs.{name}_torch")
        return programs, jobs.run(
            "torch", 2, programs.PROGRAMS, tmp_path_factory.mktemp(name) / "2"
        )

    return fixture


lightning = job_fixture("lightning")
transformers = job_fixture("transformers", "accelerate")


def test_lightning_counts_each_sample_once_in_each_stage(lightning):
    own, job = lightning
    val = expected(own.VAL, "val/{}/dataloader_idx_0")
    val |= expected(own.OTHER, "val/{}/dataloader_idx_1")
    history = [{}, val, val, expected(own.TRAIN, "val/{}")]
    assert job[own.fitting] == [(expected(own.TRAIN, "train/{}"), history)] * 2


def test_lightning_counts_what_any_loader_gave(lightning):
    own, job = lightning
    samples = {
        "one sample": [5],
        "even": range(20),
        "own sampler": own.VAL,
        "wrapped sampler": own.OTHER,
        "unbatched": own.VAL,
        "drop_last": range(16),
        "drop_last of nothing": own.OTHER,
        "limited": range(16),
        "idle process": own.VAL,
    }
    assert job[own.loading] == [{name: confusion(samples[name]) for name in samples}] * 2


def test_a_repeat_is_left_out_of_dicts_and_lists(lightning):
    own, job = lightning
    assert job[own.further_inputs] == [{"loss/index": 10, "length": 32 / 21}] * 2


@pytest.mark.parametrize("program", ["resuming", "resuming_torchdata"])
def test_lightning_resumes_an_epoch_with_the_batches_of_both_processes(lightning, program):
    if program == "resuming_torchdata":
        pytest.importorskip("torchdata")
    own, job = lightning
    for whole, resumed, _ in job[getattr(own, program)]:
        assert resumed == pytest.approx(whole, rel=1e-12)
        assert resumed["ce"] == expected(own.TRAIN)["ce"]


def test_a_loader_that_starts_anew_never_reaches_its_repeat(lightning):
    own, job = lightning
    (_, resumed, first), (_, _, second) = job[own.restarting]
    assert resumed["ce"] == expected(first + second)["ce"]


def test_a_checkpoint_after_an_exception_needs_no_other_process(lightning):
    own, job = lightning
    for keys in job[own.failing_alone]:
        assert "state_dict" in keys and "xutils" not in keys


def test_transformers_counts_each_sample_once(transformers):
    own, job = transformers
    for found in job[own.counting]:
        assert len(found) == 120
        assert found == [(count, confusion(range(count))) for count, _ in found]


def test_transformers_leaves_out_the_padding_across_processes(transformers):
    own, job = transformers
    wanted = pytest.approx(own.runs.next_token_scores(), rel=1e-12)
    assert job[own.predicting_tokens] == [[wanted] * 3] * 2


@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_what_would_count_wrongly_is_refused_on_all_processes(library, request):
    own, job = request.getfixturevalue(library)
    for outcomes in job[own.refusing]:
        for cure, outcome in outcomes.items():
            assert outcome.matches(ValueError, cure), outcome.trace
