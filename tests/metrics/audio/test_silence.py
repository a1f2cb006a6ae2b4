"""A silent estimate never improves a score, and a silent target never enters a mean."""

from functools import partial

import numpy as np
import pytest

import xutils as xu
from tests.libraries import as_on_an_accelerator, to_numpy
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

WORST = 10 * np.log10(2.0**-52)
TARGET, NOISE = np.float32(np.random.default_rng(0).normal(size=(2, 2, 2, 600)))
POOR = TARGET + 3 * NOISE  # -9.5 dB

SCALE_INVARIANT = {
    "si_sdr": (M.SISDR(), M.si_sdr),
    "si_snr": (M.SISNR(), M.si_snr),
    "sdr": (M.SDR(8), partial(M.sdr, filter_length=8)),
    "source_aggregated_sdr": (M.SourceAggregatedSDR(), M.source_aggregated_sdr),
    "permutation_invariant": (M.PermutationInvariant(), M.permutation_invariant),
    "complex_si_snr": (M.ComplexSISNR(), M.complex_si_snr),
}
# Their formulas give silence a middling score, such as an SNR of 0 dB.
OTHERS = {
    "snr": M.SNR(),
    "segmental_snr": M.SegmentalSNR(100),
    "stft_distance": M.STFTDistance(8000),
    "source_aggregated_snr": M.SourceAggregatedSDR(scale_invariant=False),
    "permutation_invariant_snr": M.PermutationInvariant("snr"),
    "permutation_invariant_of_a_function": M.PermutationInvariant(M.snr),
}
ALL = {**{name: metric for name, (metric, _) in SCALE_INVARIANT.items()}, **OTHERS}


def silenced(clips):
    return clips * np.float32([1, 0])[:, None, None]


def shaped(name, *clips):
    return [x.reshape(-1, 2, 300, 2) if name == "complex_si_snr" else x for x in clips]


@pytest.mark.parametrize("name", SCALE_INVARIANT)
def test_a_silent_estimate_counts_as_the_worst(backend, name):
    metric, function = SCALE_INVARIANT[name]
    poor, failed, target = shaped(name, POOR, silenced(POOR), TARGET)
    expected = (function(poor, target)[0].mean() + WORST) / 2
    assert_same(run(backend, metric, failed, target), expected)
    assert expected < function(poor, target).mean()


@pytest.mark.parametrize("level", [1e-9, 1, 1e6])
def test_no_estimate_is_worse_than_silence(lib, level):
    target = np.float32(level * TARGET[0, 0] * (np.arange(600) < 300))
    estimates = np.stack([0 * target, 1000 * target[::-1]])
    assert_same(M.si_sdr(lib(estimates), lib(np.stack([target] * 2))), np.full(2, WORST))


def test_one_silent_source_lowers_the_best_assignment(backend):
    failed = POOR * np.float32([[1], [0]])
    expected = (ref.si_sdr(POOR[:, 0], TARGET[:, 0]).mean() + WORST) / 2
    assert_same(run(backend, M.PermutationInvariant(), failed[:, ::-1], TARGET), expected)


@pytest.mark.parametrize("name", OTHERS)
def test_a_silent_estimate_is_refused_where_the_formula_would_reward_it(backend, name):
    with pytest.raises(ValueError, match=r"estimates are silent.*SISDR.*mean_of"):
        run(backend, OTHERS[name], silenced(POOR), TARGET)


def test_the_function_keeps_the_definition_of_snr(backend):
    expected = ref.snr(silenced(POOR), TARGET).mean()
    assert_same(run(backend, M.mean_of(M.snr), silenced(POOR), TARGET), expected)


@pytest.mark.parametrize("name", ALL)
def test_a_silent_target_is_refused_unless_it_is_hidden(backend, name):
    pred, target = shaped(name, POOR, silenced(TARGET))
    with pytest.raises(ValueError, match=r"targets.* are silent.*mask="):
        run(backend, ALL[name], pred, target)
    expected = run(np.asarray, ALL[name], pred[:1], target[:1])
    assert_same(run(backend, ALL[name], pred, target, mask=[1, 0]), expected)


@pytest.mark.parametrize("on_accelerator", [False, True])
def test_silence_is_judged_from_every_sample_within_the_length(framework, on_accelerator):
    click = np.float32(np.arange(600) == 301)[None]

    def snr(length):
        evaluator = xu.Evaluator({"": M.SNR()})
        evaluator.update(framework(1.1 * click), framework(click), lengths=[length])
        return evaluator.compute()[""]

    with as_on_an_accelerator(framework, on_accelerator):
        assert_same(snr(302), 20.0)
        with pytest.raises(ValueError, match="are silent"):
            snr(301)


@pytest.mark.torch
def test_metrics_that_look_for_silence_compile_as_one_graph():
    import torch

    metrics = M.Collection({name: ALL[name] for name in ("snr", "si_sdr", "permutation_invariant")})
    update = torch.compile(metrics.update, fullgraph=True, backend="eager")
    state = update(metrics.init("torch"), torch.tensor(POOR), torch.tensor(silenced(TARGET)))
    with pytest.raises(ValueError, match="are silent"):
        metrics.compute(state)


def test_a_constant_is_silent_once_its_mean_is_gone(backend):
    with pytest.raises(ValueError, match="targets are silent"):
        run(backend, M.SISNR(), POOR, np.full_like(POOR, 0.1))


def test_a_silent_source_does_the_aggregated_ratio_no_harm(backend):
    target = TARGET * np.float32([[1], [0]])
    expected = ref.as_one_signal(POOR, target)
    assert_same(run(backend, M.SourceAggregatedSDR(), POOR, target), expected)


@pytest.mark.parametrize("extended", [False, True])
def test_silence_is_not_intelligible(backend, extended):
    speech, metric = np.random.default_rng(0).normal(size=5000), M.STOI(10_000, extended)
    assert to_numpy(run(backend, metric, 0 * speech, speech)) == 0
    with pytest.raises(ValueError, match="seconds that are not silent"):
        run(backend, metric, speech, 0 * speech)


@pytest.mark.parametrize(
    ("options", "named"), [({"names": ("en", "de")}, "'de'"), ({"num_groups": 2}, "1")]
)
def test_a_refusal_names_its_slice(backend, options, named):
    target = np.float32([[1], [0]]) * np.ones(100, np.float32)
    with pytest.raises(ValueError, match=f"in slice {named}, some targets are silent"):
        run(backend, M.Grouped(M.SISDR(), **options), target + 1, target, group=[0, 1])
