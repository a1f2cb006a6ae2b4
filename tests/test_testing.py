"""`check_metric` passes sound metrics, and names the right check for each planted fault."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from xutils import metrics as M
from xutils.testing import check_metric

PRED, TARGET = np.random.default_rng(0).normal(size=(2, 20))
LABELS = (TARGET > 0).astype(int)
SUM = M.kinds.Sum()
SAID = [" ".join("abcde"[: 1 + i % 5]) for i in range(9)]
HEARD = [" ".join("abxde"[: 1 + i % 4]) for i in range(9)]


def squared_error(batch, pred, target):
    return (batch.ops.floating(pred) - batch.ops.floating(target)) ** 2


@dataclass(frozen=True)
class Planted(M.Metric):
    """A sound sum of squared errors, until an option replaces one of its parts."""

    values: object = squared_error
    kind: M.kinds.Kind = SUM
    bounds: tuple = (0, np.inf)

    @property
    def result_bounds(self):
        return self.bounds

    def fields(self):
        return {"total": self.kind}

    def measure(self, batch, pred, target):
        return {"total": self.values(batch, pred, target)}

    def result(self, ops, totals):
        return totals["total"]


def centred_on_the_batch(batch, pred, target):
    return squared_error(batch, pred - batch.xp.sum(pred) / max(len(pred), 1), target)


def with_nan_from_other_rows(batch, pred, target):
    return squared_error(batch, pred, target) + 0 * batch.xp.sum(pred)


def in_place(batch, pred, target):
    pred -= target
    return pred**2


def in_the_inputs_dtype(batch, pred, target):
    return (pred - target) ** 2


def in_numpy(batch, pred, target):
    return np.square(pred.astype(np.float32) - target.astype(np.float32))


def with_a_branch_on_values(batch, pred, target):
    return squared_error(batch, 0 * pred if batch.xp.any(pred > 1e9) else pred, target)


class IgnoresMask(M.kinds.Sum):
    def delta(self, batch, values):
        return super().delta(M.Batch(batch.ops), values)


class IgnoresWeights(M.kinds.Sum):
    def delta(self, batch, values):
        return super().delta(M.Batch(batch.ops, batch.weighting.masks), values)


class MergesToTheLarger(M.kinds.Sum):
    def merge(self, ops, first, second):
        return ops.xp.maximum(first, second)


class MergesInPlace(M.kinds.Sum):
    def merge(self, ops, first, second):
        first += second
        return first


class ForgetsOnMergingNothing(M.kinds.Sum):
    def merge(self, ops, first, second):
        return second if second == 0 and first > 20 else first + second


@dataclass(frozen=True)
class LosesAnOption(Planted):
    def __getstate__(self):
        return {**super().__getstate__(), "values": centred_on_the_batch}


@dataclass(frozen=True)
class Overlap(M.SampleMean):
    """A host metric of dicts."""

    measures_on_host = True
    is_fraction = True
    consumes: bool = False

    def per_sample(self, batch, pred, target):
        found = [own.pop("tags") if self.consumes else own["tags"] for own in pred]
        return [len({*a} & {*b["tags"]}) / len(a) for a, b in zip(found, target, strict=True)]


def tagged(texts):
    return [{"tags": text.split()} for text in texts]


@pytest.mark.parametrize(
    ("metric", "check"),
    [
        (Planted(centred_on_the_batch), "splitting"),
        (Planted(kind=IgnoresMask()), "mask"),
        (Planted(with_nan_from_other_rows), "padding"),
        (Planted(kind=IgnoresWeights()), "weights"),
        (Planted(in_place), "in place"),
        (Planted(kind=MergesInPlace()), "in place"),
        (Planted(in_the_inputs_dtype), "half precision"),
        (Planted(bounds=(0, 1)), "bounds"),
        (Planted(kind=MergesToTheLarger()), "merging"),
        (Planted(kind=ForgetsOnMergingNothing()), "empty state"),
        (LosesAnOption(), "saving"),
        (M.Running(Planted(centred_on_the_batch), 2), "splitting"),
        (M.Bootstrap(Planted(bounds=(0, 1)), 20), "bounds"),
    ],
)
def test_a_planted_fault_fails_its_own_check(metric, check):
    with pytest.raises(AssertionError, match=f"fails the {check} check on numpy"):
        check_metric(metric, PRED, TARGET)


@pytest.mark.parametrize("scale", [0.03, 1e-3])
def test_small_results_are_checked_as_closely(scale):
    pred, target = PRED * scale, TARGET * scale
    check_metric(M.MSE(), pred, target, backends=["numpy"])
    with pytest.raises(AssertionError, match="half precision check"):
        check_metric(Planted(in_the_inputs_dtype), pred, target, backends=["numpy"])


def test_narrow_integers_must_not_wrap_but_may_imply_a_range():
    def wraps(batch, pred, target):
        return batch.ops.floating(abs(pred - target))

    def rescales(batch, pred, target):
        return squared_error(batch, pred, target) / (255**2 if pred.dtype == np.uint8 else 1)

    images = np.random.default_rng(0).integers(256, size=(2, 8, 3, 12, 12), dtype=np.uint8)
    for metric in (Planted(rescales), M.PSNR(), M.SSIM(data_range=255), M.MAE()):
        check_metric(metric, *images, backends=["numpy"])
    with pytest.raises(AssertionError, match="narrow integers check"):
        check_metric(Planted(wraps), *images, backends=["numpy"])


def test_tags_that_do_not_hold_are_caught():
    class HalfError(M.SampleMean):
        is_fraction = True

        def per_sample(self, batch, pred, target):
            return squared_error(batch, pred, target) ** 0.5 / 2

    class Keyed(Planted):
        result_bounds = property(lambda self: {"x": (0, 1)})

    with pytest.raises(
        AssertionError, match=r"(?s)bounds check.* outside \(0.0, 1.0\).* is_fraction"
    ):
        check_metric(HalfError(), PRED, TARGET, backends=["numpy"])
    with pytest.raises(AssertionError, match=r"bounds check .* 'x' is not in \['result'\]"):
        check_metric(Keyed(), PRED, TARGET, backends=["numpy"])


@pytest.mark.jax
def test_rounding_the_inputs_to_float32_is_no_failure():
    check_metric(M.MAE(), PRED + 1e4, TARGET + 1e4, backends=["numpy", "jax"])


def test_wrong_arguments_are_told_their_cure():
    for other in (M.MAE, squared_error):
        with pytest.raises(TypeError, match="is not a metric: pass an instance, or mean_of"):
            check_metric(other, PRED, TARGET)
    with pytest.raises(TypeError, match=r"backends=\['numpy'\]"):
        check_metric(M.MAE(), PRED, TARGET, backends="numpy")


def test_a_long_error_is_quoted_whole():
    def fails_on_one_row(batch, pred, target):
        if len(pred) == 1:
            raise RuntimeError("lengthy " * 99 + "end")
        return squared_error(batch, pred, target)

    with pytest.raises(AssertionError, match=r"(lengthy ){99}end.\)\. Compute"):
        check_metric(Planted(fails_on_one_row), PRED, TARGET)


def test_a_failure_gives_both_numbers_and_a_cure():
    pred, target = np.arange(7.0), np.zeros(7)
    message = r"^Planted fails the merging check on numpy: result is 86.0, but should be 91.0. A ki"
    with pytest.raises(AssertionError, match=message):
        check_metric(Planted(kind=MergesToTheLarger()), pred, target)


def test_a_measure_in_numpy_fails_on_a_framework(framework):
    check_metric(Planted(in_numpy), PRED, TARGET, backends=["numpy"])
    with pytest.raises(AssertionError, match=f"backend check on {framework.backend}: it raised"):
        check_metric(Planted(in_numpy), PRED, TARGET, backends=["numpy", framework.backend])


@pytest.mark.torch
def test_a_metric_for_torch_alone_is_told_to_choose_its_backend():
    import torch

    def huber(pred, target):
        return torch.nn.functional.huber_loss(pred, target, reduction="none")

    inputs = torch.tensor(PRED), torch.tensor(TARGET)
    with pytest.raises(AssertionError, match=r'backend check on numpy: .*backends=\["torch"\]'):
        check_metric(M.mean_of(huber), *inputs)
    check_metric(M.mean_of(huber), *inputs, backends=["torch"])


def test_inputs_that_the_metric_rejects_are_not_blamed_on_the_backend():
    with pytest.raises(ValueError, match="shape"):
        check_metric(M.MAE(), PRED, TARGET[:9])


def test_a_branch_on_values_fails_under_a_trace(framework):
    metric = Planted(with_a_branch_on_values)
    # JAX compiles in every check.
    check = "compiling" if framework.backend == "torch" else "backend"
    with pytest.raises(AssertionError, match=f"{check} check on {framework.backend}: .*xp.where"):
        check_metric(metric, PRED, TARGET, backends=["numpy", framework.backend])


def test_every_installed_framework_is_checked_by_default(framework, monkeypatch):
    seen = set()

    def record(run, reference):
        seen.add(type(run.empty["total"]))

    monkeypatch.setattr("xutils.testing._check_states", record)
    monkeypatch.setattr("xutils.testing._check_compiling_and_saving", record)
    check_metric(Planted(), PRED, TARGET)
    assert seen >= {np.ndarray, type(framework(0.0))}


def test_sound_metrics_pass_on_each_backend(backend):
    backends = ["numpy", backend.backend]
    check_metric(Planted(), backend(PRED), backend(TARGET), backends=backends)
    check_metric(Overlap(), tagged(HEARD), tagged(SAID), backends=backends)


@pytest.mark.torch
def test_an_earlier_check_of_other_shapes_does_not_affect_a_trace():
    scores = np.random.default_rng(0).normal(size=(20, 3))
    check_metric(M.MAE(), scores[:9, :2], scores[9:18, :2], backends=["torch"])
    check_metric(M.Bootstrap(M.F1(3), 20), scores, LABELS, backends=["torch"])


@pytest.mark.parametrize(
    ("metric", "inputs", "extras"),
    [
        (M.Mean(), [PRED.tolist()], {}),
        (M.Loss(), [], {"loss": PRED}),
        (M.MAE(), [pd.Series(PRED), pd.Series(TARGET)], {}),
        (M.MAE().on(pred="mean"), [{"mean": PRED, "scale": 2.0}, TARGET], {}),
        (M.MAE().on(weights="size"), [PRED, TARGET], {"size": 1 + LABELS}),
        (M.Accuracy(), [HEARD, SAID], {}),
        (M.mean_of(lambda pred, target: abs(pred - target)), [PRED, TARGET], {}),
        (M.mean_of_each(lambda pred, target: pred.lower() == target), [HEARD, SAID], {}),
        (M.Running(M.MAE(), 1), [PRED, TARGET], {}),
        (M.Running(M.Bootstrap(M.MAE(), 20), 2), [PRED, TARGET], {}),
        (M.Bootstrap(M.Accuracy(threshold=0), 20), [PRED, LABELS], {}),
        (M.Interval(Overlap()), [tagged(HEARD), tagged(SAID)], {}),
        (M.PerSample(M.WER()).on(id="id"), [HEARD, SAID], {"id": list("abcdefghi")}),
        (M.Grouped(M.MAE(), names=("a", "b")), [PRED, TARGET], {"group": ["a", "b"] * 10}),
        (M.PerSample(M.MAE()), [PRED, TARGET], {}),
        (M.AUROC(capacity=20), [PRED, LABELS], {}),
    ],
)
def test_wrappers_and_any_form_of_inputs_pass(metric, inputs, extras):
    check_metric(metric, *inputs, **extras, backends=["numpy"])


def test_a_change_within_a_sample_is_caught_and_spares_the_callers_inputs():
    pred = tagged(HEARD)
    with pytest.raises(AssertionError, match="in place check"):
        check_metric(Overlap(consumes=True), pred, tagged(SAID))
    assert pred == tagged(HEARD)


@pytest.mark.parametrize(
    ("inputs", "extras", "message"),
    [
        ([PRED[:6], TARGET[:6]], {}, "have 6 rows: pass 7 or more"),
        ([np.nan * PRED, TARGET], {}, "the result is NaN"),
        ([PRED, PRED], {}, "more varied rows"),
        ([PRED, TARGET], {"mask": LABELS}, "the checks make the mask"),
        ([PRED, TARGET, TARGET], {}, "only pred, target and extras"),
        ([PRED], {}, "needs target"),
    ],
)
def test_inputs_on_which_no_check_could_fail_are_refused(inputs, extras, message):
    with pytest.raises(ValueError, match=message):
        check_metric(Planted(), *inputs, **extras)


def test_a_metric_that_refuses_weights_is_checked_without_them():
    pred, target = np.random.default_rng(0).normal(size=(2, 24, 3))
    check_metric(M.PRDC(3, 2), pred, target)
