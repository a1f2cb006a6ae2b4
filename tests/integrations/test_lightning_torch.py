"""LightningMetrics under Lightning's real Trainer, in one process."""

import copy
import csv
import pickle

import pytest
import torch

from tests.integrations.samples import (
    METRICS,
    assert_compares_with_a_perfect_system,
    confusion,
    expected,
)
from tests.libraries import ROOT
from xutils import metrics as M
from xutils.backend import backend_for
from xutils.integrations import LightningMetrics

pl = pytest.importorskip("lightning.pytorch")

from tests.integrations.lightning_runs import (  # noqa: E402
    IGNORED,
    Module,
    Resumable,
    Steps,
    every_step,
    loader,
    logged,
    trainer,
)

pytestmark = [pytest.mark.filterwarnings(f"ignore:{message}") for message in IGNORED]
TRAIN, VAL, OTHER = range(22), range(22, 41), range(41, 64)


class Failing(Module):
    """At the batch that starts with the sample `fails_at`, once it is measured."""

    fails_at = None

    def measure(self, batch):
        super().measure(batch)
        if batch[0] == self.fails_at:
            raise OSError("interrupted")


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
def test_each_stage_and_loader_has_its_own_results_in_float64(name):
    package = pytest.importorskip(name)
    module = type("Own", (Steps, package.LightningModule), {})()
    run = trainer(package, max_epochs=2, val_check_interval=2)
    run.fit(module, loader(TRAIN, shuffle=True), [loader(VAL), loader(OTHER)])

    val = expected(VAL, "val/{}/dataloader_idx_0") | expected(OTHER, "val/{}/dataloader_idx_1")
    assert module.history == [{}, *[val] * 6]  # the first is the sanity check's
    assert logged(run, "train") == expected(TRAIN, "train/{}")
    assert run.test(module, loader(OTHER), verbose=False) == [expected(OTHER, "test/{}")]
    assert {
        name: report["confusion"].tolist() for name, report in module.metrics.reports.items()
    } == {
        "train": confusion(TRAIN),
        "val/dataloader_idx_0": confusion(VAL),
        "val/dataloader_idx_1": confusion(OTHER),
        "test": confusion(OTHER),
    }


def test_its_report_compares_with_an_evaluator():
    metrics = {"acc": M.Bootstrap(M.Accuracy())}
    trainer(pl).test(module := Module(metrics), loader(VAL), verbose=False)
    assert_compares_with_a_perfect_system(module.metrics.reports["test"], metrics, VAL)


@pytest.mark.parametrize("stage", ["train", "val"])
def test_checkpoints_early_stopping_and_loggers_see_the_results(stage, tmp_path):
    best = pl.callbacks.ModelCheckpoint(tmp_path, monitor=f"{stage}/ce")
    stopping = pl.callbacks.EarlyStopping(f"{stage}/ce", patience=1)
    logger = pl.loggers.CSVLogger(tmp_path)
    run = trainer(callbacks=[stopping, best], max_epochs=9, logger=logger, log_every_n_steps=1)
    run.fit(Module(prog_bar=True), loader(TRAIN), loader(VAL))

    wanted = expected(TRAIN if stage == "train" else VAL)["ce"]
    assert run.current_epoch == 2  # as nothing improves
    assert best.best_model_score.item() == run.progress_bar_metrics[f"{stage}/ce"] == wanted
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as file:
        cells = [row[f"{stage}/ce"] for row in csv.DictReader(file)]
    assert [float(cell) for cell in cells if cell] == [wanted] * 2


@pytest.mark.parametrize("step", [2, 6, 8])
def test_a_resumed_epoch_has_its_earlier_batches(step, tmp_path):
    trainer(callbacks=[every_step(tmp_path)], max_epochs=2).fit(
        Module(), loader(TRAIN, 4, Resumable)
    )
    run, module = trainer(callbacks=[every_step(tmp_path / "next")], max_epochs=2), Module()
    path = tmp_path / f"step={step}.ckpt"
    run.fit(module, loader(TRAIN, 4, Resumable), ckpt_path=path, weights_only=True)
    assert module.trained == [*TRAIN, *TRAIN][4 * step - 2 * (step // 6) :]
    assert logged(run) == expected(TRAIN, "train/{}")


@pytest.mark.parametrize(("interval", "step"), [(3, 3), (3, 6), (3, 9), (1.0, 6)])
def test_a_run_resumes_from_the_checkpoint_of_a_validation(interval, step, tmp_path):
    def fitted(**resuming):
        saving = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
        options = {"max_epochs": 2, "val_check_interval": interval, "num_sanity_val_steps": 0}
        run, module = trainer(callbacks=[saving], **options), Module()
        run.fit(module, loader(TRAIN, 4, Resumable), loader(VAL), **resuming)
        return logged(run, "train"), module.history

    fitted()
    trained, history = fitted(ckpt_path=tmp_path / f"step={step}.ckpt")
    assert trained == expected(TRAIN, "train/{}")
    assert history and history == [expected(VAL, "val/{}")] * len(history)


def test_an_epoch_that_max_steps_cut_short_is_resumed(tmp_path):
    first, second = trainer(max_steps=2), trainer(max_steps=6, max_epochs=None)
    first.fit(Module(), loader(TRAIN, 4, Resumable))
    assert logged(first) == expected(range(8), "train/{}")
    first.save_checkpoint(tmp_path / "cut.ckpt")
    second.fit(Module(), loader(TRAIN, 4, Resumable), ckpt_path=tmp_path / "cut.ckpt")
    assert logged(second) == expected(TRAIN, "train/{}")


@pytest.mark.parametrize("release", ["2026-12"])
def test_a_released_checkpoint_resumes(release):
    path = ROOT / "tests/release" / release / "lightning.ckpt"
    run, module = trainer(max_steps=6, max_epochs=None), Module()
    run.fit(module, loader(TRAIN, 4, Resumable), ckpt_path=path, weights_only=True)
    assert module.trained == list(TRAIN[8:])
    assert logged(run) == expected(TRAIN, "train/{}")


@pytest.mark.parametrize("cause", ["other metrics", "exception"])
def test_an_epoch_without_its_first_batches_is_not_logged(cause, tmp_path):
    module = Failing({"acc": M.Accuracy(top_k=2)} if cause == "other metrics" else METRICS)
    module.fails_at = 8
    first, second = (trainer(callbacks=[every_step(tmp_path)]) for _ in range(2))
    with pytest.raises(OSError, match="interrupted"):
        first.fit(module, loader(TRAIN, 4, Resumable))
    if cause == "exception":
        first.save_checkpoint(tmp_path / "step=2.ckpt")
    with pytest.warns(UserWarning, match="lacks its first batches"):
        second.fit(Module(), loader(TRAIN, 4, Resumable), ckpt_path=tmp_path / "step=2.ckpt")
    assert logged(second) == {}


def test_an_interrupted_validation_leaves_nothing_behind():
    module, run = Failing(), trainer()
    module.fails_at = VAL[8]
    with pytest.raises(OSError, match="interrupted"):
        run.validate(module, loader(VAL))
    assert trainer().validate(module, loader(OTHER), verbose=False) == [expected(OTHER, "val/{}")]


@pytest.mark.parametrize("sample", [VAL[8], VAL[16]])
def test_an_interrupted_validation_is_run_whole_on_resuming(sample, tmp_path):
    module, run = Failing(), trainer(num_sanity_val_steps=0)
    module.fails_at = sample
    with pytest.raises(OSError, match="interrupted"):
        run.fit(module, loader(TRAIN), loader(VAL))
    run.save_checkpoint(tmp_path / "last.ckpt")
    module, run = Module(), trainer()
    run.fit(module, loader(TRAIN), loader(VAL), ckpt_path=tmp_path / "last.ckpt")
    assert logged(run) == expected(TRAIN, "train/{}") | expected(VAL, "val/{}")


def test_a_step_that_the_optimizer_repeats_counts_once():
    class Repeating(Module):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters())

    module = Repeating()
    trainer().fit(module, loader(TRAIN))
    assert len(module.trained) > len(TRAIN)
    assert module.metrics.reports["train"]["confusion"].tolist() == confusion(TRAIN)


@pytest.mark.slow
def test_a_compiled_module_is_measured():
    module, run = Module(), trainer()
    run.fit(torch.compile(module, backend="eager"), loader(TRAIN), loader(VAL))
    assert logged(run) == expected(TRAIN, "train/{}") | expected(VAL, "val/{}")


def test_the_tuners_trial_steps_do_not_count(tmp_path):
    module = Module()
    module.lr, finder = (
        0.1,
        pl.callbacks.LearningRateFinder(num_training_steps=3, update_attr=False),
    )
    run = trainer(callbacks=[finder], default_root_dir=tmp_path, enable_checkpointing=False)
    run.fit(module, loader(TRAIN))
    assert len(module.trained) > 12
    assert logged(run) == expected(module.trained[12:], "train/{}")


def test_a_module_can_be_copied_and_pickled_while_it_trains():
    copies = []

    def copy_twice(_, module, *__):
        copies.extend([copy.deepcopy(module), pickle.loads(pickle.dumps(module))])

    copying = pl.callbacks.LambdaCallback(on_train_batch_end=copy_twice)
    trainer(callbacks=[copying], enable_checkpointing=False).fit(Module(), loader(range(4)))
    results = [trainer().test(module, loader(VAL), verbose=False) for module in copies]
    assert results == [[expected(VAL, "test/{}")]] * 2


@pytest.mark.parametrize("name", ["top2", "acc"])
def test_two_of_them_need_different_names(name):
    class Two(Module):
        second = LightningMetrics({name: M.Accuracy(top_k=2)})

        def configure_callbacks(self):
            return [self.metrics.callback, self.second.callback]

        def measure(self, batch):
            super().measure(batch)
            self.second.update(torch.tensor([[2.0, 1, 0]]), [1])

    if name == "acc":
        with pytest.raises(ValueError, match="two LightningMetrics log test/acc"):
            trainer().test(Two(), loader(VAL), verbose=False)
    else:
        wanted = expected(VAL, "test/{}") | {"test/top2": 1}
        assert trainer().test(Two(), loader(VAL), verbose=False) == [wanted]


def test_one_given_to_the_trainer_logs_beside_the_modules_own():
    second = LightningMetrics({"top2": M.Accuracy(top_k=2)})

    class Two(Module):
        def measure(self, batch):
            super().measure(batch)
            second.update(torch.tensor([[2.0, 1, 0]]), [1])

    module, wanted = Two(), expected(VAL, "test/{}") | {"test/top2": 1}
    run = trainer(callbacks=[second.callback, module.metrics.callback], enable_checkpointing=False)
    for tested in (module, module, Two()):  # the Trainer keeps the earlier module's callback
        assert run.test(tested, loader(VAL), verbose=False) == [wanted]


@pytest.mark.parametrize("kind", ["ModelCheckpoint", "EarlyStopping"])
def test_a_monitor_that_would_prefer_the_worst_model_is_refused(kind, tmp_path):
    def fit(monitor, **mode):
        callback = getattr(pl.callbacks, kind)(monitor=monitor, **mode)
        run = trainer(callbacks=[callback], default_root_dir=tmp_path)
        run.fit(Module(), loader(TRAIN), loader(VAL))

    with pytest.raises(ValueError, match=f'higher .val/acc. is better.*{kind}.*mode="max"'):
        fit("val/acc")
    with pytest.raises(ValueError, match='mode="min"'):
        fit("val/ce/dataloader_idx_1", mode="max")
    fit("val/acc", mode="max")


def test_a_device_without_float64_logs_float32(monkeypatch):
    run, module = trainer(), Module({"acc": M.Accuracy()})
    monkeypatch.setattr(type(backend_for("torch").ops), "widest_float", lambda *_: torch.float32)
    run.test(module, loader(VAL), verbose=False)
    assert run.callback_metrics["test/acc"].dtype == torch.float32


def test_a_forgotten_callback_is_an_error():
    module = Module()
    module.configure_callbacks = list
    with pytest.raises(RuntimeError, match="from configure_callbacks"):
        trainer().fit(module, loader(TRAIN))


def test_a_step_that_fetches_its_own_batches_is_refused():
    class Fetching(Module):
        def training_step(self, dataloader_iter):
            self.measure(next(dataloader_iter)[0])

    with pytest.warns(match="dataloader_iter"), pytest.raises(ValueError, match="take the batch"):
        trainer().fit(Fetching(), loader(TRAIN))
