"""Lightning's Trainer under DDP."""

import warnings

import pytest
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from tests.distributed.jobs import attempt
from tests.integrations import lightning_runs as runs
from tests.integrations.lightning_runs import Module, Resumable, every_step, loader, logged
from tests.integrations.samples import METRICS, Stream
from xutils import metrics as M

TRAIN, VAL, OTHER = range(21), range(21, 38), range(38, 61)


def trainer(**options):
    for message in runs.IGNORED:
        warnings.filterwarnings("ignore", message)
    return runs.trainer(devices=2, strategy="ddp", plugins=[LightningEnvironment()], **options)


def tested(loaders, module=None, **options):
    module = module or Module()
    trainer(**options).test(module, loaders, verbose=False)
    return module.metrics.reports["test"]


class Reversed(BatchSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


def fitting(process):
    module, run = Module(), trainer(max_epochs=2, val_check_interval=2)
    run.fit(module, loader(TRAIN, shuffle=True), [loader(VAL), loader(OTHER)])
    trained = logged(run, "train")
    run.validate(module, loader(TRAIN), verbose=False)
    return trained, module.history


def loading(process):
    own = DistributedSampler(VAL, shuffle=True)
    cases = {
        "one sample": tested(loader([5])),
        "even": tested(loader(range(20))),
        "own sampler": tested(loader(VAL, 5, sampler=own)),
        "wrapped sampler": tested(loader(range(64), sampler=list(OTHER))),
        "unbatched": tested(DataLoader([torch.tensor([i]) for i in VAL], batch_size=None)),
        "drop_last": tested(loader(TRAIN, drop_last=True)),
        "drop_last of nothing": tested(loader(OTHER, drop_last=True)),
        "limited": tested(loader(TRAIN), limit_test_batches=2),
        "idle process": tested(
            DataLoader(Stream(() if process.rank else VAL), 4), Module(sharded=True)
        ),
    }
    return {name: report["confusion"].tolist() for name, report in cases.items()}


def further_inputs(process):
    def extras(batch):
        return {"loss": {"index": batch.double()}, "word": [str(i) for i in batch.tolist()]}

    length = M.mean_of_each(lambda values: len(values)).on(values="word")
    metrics = {"loss": M.Loss().on(mask=None), "length": length}
    return dict(tested(loader(TRAIN), Module(metrics, extras)))


def resumed(process, kind):
    """The results of a whole epoch and of a resumed one, and the samples of the latter."""
    folder = process.folder / kind.__name__
    metrics = METRICS | {"auroc": M.AUROC(3, from_logits=True), "bars": M.Bootstrap(M.F1(3))}
    whole, module = Module(metrics), Module(metrics)
    trainer(callbacks=[every_step(folder)]).fit(whole, loader(TRAIN, 4, kind))
    run = trainer(callbacks=[every_step(folder / "next")])
    run.fit(module, loader(TRAIN, 4, kind), ckpt_path=folder / "step=1.ckpt")
    reports = [own.metrics.reports["train"].scalars() for own in (whole, module)]
    return *reports, whole.trained[:4] + module.trained


def resuming(process):
    return resumed(process, Resumable)


def resuming_torchdata(process):
    from torchdata.stateful_dataloader import StatefulDataLoader

    warnings.filterwarnings("ignore", "'set_vital' is deprecated")
    return resumed(process, StatefulDataLoader)


def restarting(process):
    return resumed(process, DataLoader)


def failing_alone(process):
    """Process 0 writes its checkpoint while the other only waits."""

    class Failing(Module):
        def on_train_batch_end(self, *_):
            raise OSError("interrupted")

    run, path = trainer(), process.folder / "failed.ckpt"
    with pytest.raises(OSError, match="interrupted"):
        run.fit(Failing(), loader(TRAIN))
    run.save_checkpoint(path) if process.rank == 0 else run.strategy.barrier()
    return list(torch.load(path))


def refusing(process):
    averaging, idling = Module({"loss": M.Loss()}, lambda _: {"loss": 0.5}), Module()
    idling.allow_zero_length_dataloader_with_multiple_devices = True
    bucketed = DataLoader(TRAIN, batch_sampler=Reversed(DistributedSampler(TRAIN), 4, False))
    manual = {"use_distributed_sampler": False}
    return {
        'reduction="none"': attempt(tested, loader(TRAIN), averaging),
        "pass sharded=True": attempt(tested, loader(TRAIN), **manual),
        "not a single DataLoader": attempt(tested, DataLoader(Stream(VAL))),
        "with a custom batch sampler": attempt(tested, bucketed, Module(sharded=True), **manual),
        "rank 0 of 1": attempt(tested, loader(VAL, sampler=DistributedSampler(VAL, 1, 0))),
        "a process without a batch": attempt(tested, loader(VAL), idling),
    }


PROGRAMS = [
    fitting,
    loading,
    further_inputs,
    resuming,
    resuming_torchdata,
    restarting,
    failing_alone,
    refusing,
]
