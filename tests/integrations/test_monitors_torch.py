"""The real trainers keep the best model by a metric's tag, also if the metric has an interval."""

import pytest
import torch

from tests.integrations.samples import expected
from xutils import metrics as M
from xutils.integrations import LightningMetrics, TransformersMetrics

pl = pytest.importorskip("lightning.pytorch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from tests.integrations import lightning_runs  # noqa: E402
from tests.integrations.lightning_runs import Module, loader, logged  # noqa: E402
from tests.integrations.transformers_runs import Lookup, dataset, trainer  # noqa: E402

pytestmark = pytest.mark.filterwarnings(*[f"ignore:{text}" for text in lightning_runs.IGNORED])

SAMPLES = range(22)
WRAPPERS = {"plain": lambda metric: metric, "bootstrap": M.Bootstrap, "interval": M.Interval}


def misses(pred, target):
    return {"miss": pred.argmax(-1) != target, "hit": pred.argmax(-1) == target}


METRICS = {
    "ppl": M.Bootstrap(M.Perplexity()),
    "acc": M.Interval(M.Accuracy(top_k=(1, 2))),
    "own": M.mean_of(misses, higher_is_better={"miss": False, "hit": True}),
    "eval_error": M.CrossEntropy(),
}

# Hugging Face


class Drifting(Lookup):
    """Its perplexity is lowest after the second step, and highest after the third."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, index, labels):
        self.steps += self.training
        outputs = super().forward(index, labels)
        return outputs | {"logits": outputs["logits"] * [0, 0.2, 1, -1, 0, 0][self.steps]}


def training(folder, metrics=METRICS, datasets=None, **options):
    steps = {"max_steps": 5, "eval_steps": 1, "save_steps": 1, "eval_strategy": "steps"}
    own = {name: dataset(SAMPLES) for name in datasets} if datasets else dataset(SAMPLES)
    run = trainer(folder, Drifting(), eval_dataset=own, **steps | options)
    run.train_dataset, run.compute_metrics = dataset(SAMPLES), TransformersMetrics(run, metrics)
    return run


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_the_trainer_stops_early_and_loads_the_lowest_perplexity(wrap, tmp_path):
    metrics = {"ppl": wrap(M.Perplexity())}
    options = {"metric_for_best_model": "ppl", "load_best_model_at_end": True}
    with pytest.raises(ValueError, match="greater_is_better=False"):
        training(tmp_path, metrics, **options)
    run = training(tmp_path, metrics, **options, greater_is_better=False)
    run.add_callback(transformers.EarlyStoppingCallback(early_stopping_patience=2))
    run.train()
    assert (run.state.global_step, run.model.steps) == (4, 2)
    assert torch.tensor(run.state.best_metric, dtype=float).log().item() == expected(SAMPLES)["ce"]
    assert {f"eval_{name}" for name in run.compute_metrics.report} < run.evaluate().keys()


@pytest.mark.parametrize(
    ("name", "datasets", "is_higher"),
    [
        ("eval_ppl", None, False),
        ("ppl/value", None, False),
        ("acc/top1", None, True),
        ("own/miss", None, False),
        ("eval_own/hit", None, True),
        ("eval_error", None, False),
        ("dev_ppl", ["test", "dev"], False),
        ("eval_dev_clean_ppl", ["dev", "dev_clean"], False),
        ("eval_ppl_own/miss", ["ppl"], False),
    ],
)
def test_each_way_to_name_a_result_is_checked(name, datasets, is_higher, tmp_path):
    options = {"metric_for_best_model": name, "datasets": datasets}
    with pytest.raises(ValueError, match=f"greater_is_better={is_higher}"):
        training(tmp_path, **options, greater_is_better=not is_higher)
    run = training(tmp_path, **options, greater_is_better=is_higher)
    assert "eval_" + name.removeprefix("eval_") in run.evaluate()


def test_arguments_that_are_set_later_are_checked_too(tmp_path):
    run = training(tmp_path)
    run.args.metric_for_best_model, run.args.greater_is_better = "ppl", True
    with pytest.raises(ValueError, match="greater_is_better=False"):
        run.train()


@pytest.mark.parametrize("kind", ["reduce_lr_on_plateau", "greedy"])
def test_the_trainers_scheduler_needs_the_right_mode_too(kind, tmp_path):
    options = {"metric_for_best_model": "acc/top1", "lr_scheduler_type": kind, "max_steps": 1}
    with pytest.raises(ValueError, match=r'lr_scheduler_kwargs=\{"mode": "max"\}'):
        training(tmp_path, **options)
    run = training(tmp_path, **options, lr_scheduler_kwargs={"mode": "max"})
    run.train()
    assert run.lr_scheduler.best == expected(SAMPLES)["acc"]


def test_a_scheduler_that_the_trainer_was_given_is_checked(tmp_path):
    run = training(tmp_path, metric_for_best_model="acc/top1")
    run.lr_scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(run.create_optimizer())
    with pytest.raises(ValueError, match=r'scheduler would take the worst.*mode="max"'):
        run.train()


# Lightning


class Scheduled(Module):
    def __init__(self, monitor, mode):
        super().__init__(METRICS)
        self.monitor, self.mode = monitor, mode

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, self.mode)
        return {"optimizer": optimizer, "lr_scheduler": self.plateau, "monitor": self.monitor}


@pytest.mark.parametrize(
    ("name", "entry", "mode"),
    [
        ("val/ppl", "ppl/value", "min"),
        ("val/acc/top1", "acc/top1/mean", "max"),
        ("val/own/hit", "own/hit", "max"),
    ],
)
def test_lightnings_monitors_find_a_wrapped_metric_and_need_its_mode(name, entry, mode, tmp_path):
    def fit(of_scheduler, of_checkpoint):
        module = Scheduled(name, of_scheduler)
        best = pl.callbacks.ModelCheckpoint(tmp_path, monitor=name, mode=of_checkpoint)
        run = lightning_runs.trainer(callbacks=[best, pl.callbacks.EarlyStopping(name, mode=mode)])
        run.fit(module, loader(SAMPLES), loader(SAMPLES))
        return module, best

    wrong = "min" if mode == "max" else "max"
    with pytest.raises(ValueError, match=f'ReduceLROnPlateau would.*mode="{mode}"'):
        fit(wrong, mode)
    with pytest.raises(ValueError, match=f'ModelCheckpoint would.*mode="{mode}"'):
        fit(mode, wrong)
    module, best = fit(mode, mode)
    value = module.metrics.reports["val"][entry]
    assert (
        module.plateau.best == best.best_model_score == value == module.history[-1][f"val/{entry}"]
    )


def test_the_plain_name_is_logged_for_each_loader():
    run, module = lightning_runs.trainer(), Module({"acc": M.Bootstrap(M.Accuracy())})
    run.validate(module, [loader(SAMPLES), loader(range(22, 41))], verbose=False)
    assert logged(run)["val/acc/dataloader_idx_1"] == expected(range(22, 41))["acc"]


def test_a_plain_name_must_not_be_another_callbacks():
    class Twice(Module):
        def measure(self, batch):
            super().measure(batch)
            other.update(batch, batch)

    other = LightningMetrics({"acc": M.Bootstrap(M.MAE())})
    run = lightning_runs.trainer(callbacks=[other.callback], enable_checkpointing=False)
    with pytest.raises(ValueError, match="two LightningMetrics log val/acc:"):
        run.validate(Twice(), loader(SAMPLES), verbose=False)
