"""Models with named inputs, such as Hugging Face's, and per-token losses."""

from collections import UserDict

import numpy as np
import pytest
from scipy import special

import xutils as xu
from xutils import metrics as M

rng = np.random.default_rng(0)
TABLE, IDS = np.float32(rng.normal(size=(7, 7))), rng.integers(0, 7, (6, 5))
LABELS = np.where(np.arange(5) < np.array([5, 5, 4, 1, 2, 1])[:, None], np.roll(IDS, 1), -100)
SURPRISE = -np.take_along_axis(special.log_softmax(TABLE[IDS], -1), LABELS[..., None] % 7, -1)
EXPECTED = SURPRISE[LABELS != -100].mean()
ENCODED = UserDict(attention_mask=np.ones((6, 5), np.float32), input_ids=IDS)


def model_of(framework):
    def forward(self, input_ids=None, attention_mask=None, labels=None, **others):
        return {"logits": self.table[input_ids] * attention_mask[..., None]}

    if framework.backend == "torch":
        import torch

        model = type("Model", (torch.nn.Module,), {"forward": forward})()
        model.table = torch.nn.Parameter(framework(TABLE))
    else:
        from flax import nnx

        model = type("Model", (nnx.Module,), {"__call__": forward})()
        model.table = nnx.Param(framework(TABLE))
    return model


@pytest.mark.parametrize("jit", [False, True])
def test_a_dict_of_inputs_is_passed_by_name(framework, jit):
    model, metrics = model_of(framework), {"": M.CrossEntropy(ignore_index=-100).on(pred="logits")}
    assert xu.evaluate(model, [(ENCODED, LABELS)] * 2, metrics, jit=jit)[""] == pytest.approx(
        EXPECTED
    )
    assert xu.training.measure_inference_time(model, ENCODED, jit=jit, repetitions=2).mean > 0


def test_a_model_that_takes_the_dict_whole_gets_it_so(framework):
    def doubled(weight, x, features=False):
        return weight * x["x"]

    batches, metrics = [({"x": np.ones(2, "f")}, np.ones(2))], {"": M.Sum().on(values="pred")}
    assert xu.evaluate(doubled, batches, metrics, variables=framework(2.0))[""] == 4


def test_a_dict_that_fits_neither_way_is_told_both(framework):
    inputs, model = {"ids": IDS}, model_of(framework)
    for call in (
        lambda: xu.evaluate(model, [(inputs, LABELS)], {"": M.Accuracy()}),
        lambda: xu.training.measure_inference_time(model, inputs),
    ):
        with pytest.raises(Exception, match=r"keys \['ids'\].*\*\*inputs\) failed too.*step="):
            call()


def test_a_mean_loss_of_tokens_weighs_by_their_count(framework):
    def step(model, batch):
        logits, labels = model(batch["ids"], batch["ones"])["logits"], batch["labels"]
        count = (labels != -100).sum()
        loss = M.cross_entropy(logits, labels, ignore_index=-100).sum() / count
        return {"pred": logits, "target": labels, "loss": loss, "count": count}

    parts = [(IDS[:3], LABELS[:3]), (IDS[3:], LABELS[3:]), (IDS[3:], 0 * LABELS[3:] - 100)]
    batches = [{"ids": ids, "ones": np.ones((3, 5)), "labels": labels} for ids, labels in parts]
    metrics = {"loss": M.Loss(), "ce": M.CrossEntropy(ignore_index=-100)}
    report = xu.evaluate(model_of(framework), batches, metrics, step=step, jit=True)
    assert report == pytest.approx({"loss": EXPECTED, "ce": EXPECTED})


@pytest.mark.parametrize("jit", [False, True])
def test_a_mean_loss_of_tokens_without_their_count_is_refused(framework, jit):
    def step(model, batch):
        return {"loss": model(batch["ids"], batch["ones"])["logits"].mean()}

    def loss_with(labels):
        batches = [{"ids": IDS, "ones": np.ones((6, 5)), "labels": own} for own in (labels, IDS)]
        return xu.evaluate(model_of(framework), batches, {"": M.Loss()}, step=step, jit=jit)[""]

    assert loss_with(IDS) == pytest.approx(TABLE[IDS].mean(), rel=1e-5)
    with pytest.raises(ValueError, match=r"count=\(labels != -100\).sum\(\)"):
        loss_with(LABELS)


@pytest.mark.parametrize("wrap", [lambda loss: loss, lambda loss: M.Running(loss, 2)])
@pytest.mark.parametrize("by_token", [False, True])
def test_a_loss_beside_padded_labels_needs_a_count_or_a_mask(backend, wrap, by_token):
    def loss_with(extras_of):
        evaluator = xu.Evaluator({"": wrap(M.Loss())})
        for rows in (slice(3), slice(3, None)):
            kept = LABELS[rows] != -100
            each = np.where(kept, SURPRISE[rows, :, 0], 0)
            loss = each if by_token else each.sum() / kept.sum()
            evaluator.update(target=backend(LABELS[rows]), loss=backend(loss), **extras_of(kept))
        return evaluator.compute()[""]

    with pytest.raises(ValueError, match=r"hold -100.*count=.*mask="):
        loss_with(lambda kept: {})
    cure = loss_with(lambda kept: {"mask": kept} if by_token else {"count": kept.sum()})
    assert cure == pytest.approx(EXPECTED)
