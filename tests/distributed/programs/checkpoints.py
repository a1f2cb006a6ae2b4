import importlib
import json
import os
import signal
import warnings
from unittest import mock

import numpy as np

import xutils as xu
from tests.distributed.jobs import attempt
from tests.libraries import to_numpy
from xutils import distributed, seeding
from xutils import metrics as M
from xutils.serialization import Checkpointer, CheckpointError, save
from xutils.serialization.tree import encoding


def sharded_for(backend):
    return importlib.import_module(f"tests.distributed.programs.sharded_{backend}")


def folder_of_pair(process):
    return process.folder.with_name(f"{process.lib.name}-2")


def blank_parts(process):
    seeding.set_seed(100 + process.rank, backends=[])
    return {
        "model": {"weight": process.lib(np.zeros(1000, np.float32)), "own": np.zeros(1)},
        "evaluator": xu.Evaluator({"sum": M.Sum()}),
        "nested": {"evaluators": [xu.Evaluator({"sum": M.Sum()})]},
        "random": seeding,
        "epoch": 0,
    }


def used_parts(process, epoch=1):
    parts = blank_parts(process)
    seeding.set_seed(process.rank, backends=[])
    weight = process.lib(np.arange(1000, dtype=np.float32))
    parts["evaluator"].update(values=[10.0**process.rank])
    parts["nested"]["evaluators"][0].update(values=[1.0])  # equal, but saved per process
    return {**parts, "model": {"weight": weight, "own": np.ones(1) + process.rank}, "epoch": epoch}


def contents(parts):
    evaluators = [parts["evaluator"], *parts["nested"]["evaluators"]]
    return {
        "weight": to_numpy(parts["model"]["weight"]).sum(),
        "own": parts["model"]["own"].item(),
        "sums": [evaluator.compute(sync=True)["sum"] for evaluator in evaluators],
        "draw": np.random.rand(),
        "epoch": parts["epoch"],
    }


def restored(process, checkpoints):
    parts = blank_parts(process)
    with warnings.catch_warnings(record=True, action="always") as caught:
        step = checkpoints.restore(parts)
    return step, contents(parts), [str(warning.message) for warning in caught]


def saving(process, folder=None, **options):
    outcomes, folder = [], folder or process.folder
    for name in ("plain", "background"):
        options |= {"keep": 2, "background": name != "plain"}
        with Checkpointer(f"{folder}/{name}", **options) as checkpoints:
            for step, epoch in ((1, 1), (2, 2), (3, 0), (3, 3)):
                checkpoints.save(step, used_parts(process, epoch))
        outcomes.append((checkpoints.steps(), *restored(process, checkpoints)))
    return outcomes


def saving_to_a_bucket(process):
    url, options = json.loads(os.environ["TEST_BUCKET"])
    sharded = sharded_for(process.lib.name).make(0)
    refusal = attempt(Checkpointer(url, storage_options=options).save, 1, sharded)
    return saving(process, url, storage_options=options), refusal


def resizing(process):
    return restored(process, Checkpointer(folder_of_pair(process) / "plain"))


def on_main(action):
    if distributed.is_main():
        action()
    distributed.barrier()


def damage(process):
    checkpoints = Checkpointer(process.folder / "damaged")
    for step in (1, 2, 3):
        checkpoints.save(step, used_parts(process, step))
    altered, lost = sorted(process.folder.glob("damaged/*/*/00001.safetensors"))[1:]
    distributed.barrier()
    on_main(lambda: (altered.write_bytes(altered.read_bytes()[:-1] + b"x"), lost.unlink()))
    return restored(process, checkpoints)


def failures(process):
    rank, outcomes = process.rank, {}
    for name in ("full disk", "full disk in the background"):
        checkpoints = Checkpointer(process.folder / name, background="background" in name)
        checkpoints.save(1, used_parts(process))
        checkpoints.wait()
        write = (
            mock.Mock(side_effect=CheckpointError("no room")) if rank else encoding.write_container
        )
        with mock.patch.object(encoding, "write_container", write):
            for step in (1, 2):
                outcomes[name] = attempt(checkpoints.save, step, used_parts(process, 9))
                outcomes[name] = outcomes[name] or attempt(checkpoints.wait)
        outcomes[f"after {name}"] = restored(process, checkpoints)[:2]

    outcomes["object"] = attempt(checkpoints.save, 3, {"part": object() if rank else 0})
    outcomes["step"] = attempt(checkpoints.save, 3 + rank, {"part": 0})
    outcomes["folder"] = attempt(Checkpointer(process.folder / f"own{rank}").save, 1, {"part": 0})
    outcomes["alone"] = (
        attempt(distributed.barrier) if rank else attempt(checkpoints.save, 3, {1: 0})
    )
    parts = {"epoch": 0, "model": {"weight": np.zeros(1000 + rank, np.float32), "own": np.zeros(1)}}
    outcomes["misfit"] = attempt(checkpoints.restore, parts)
    outcomes["after misfit"] = parts["epoch"], parts["model"]["own"].item()
    return outcomes


def local(process):
    parts = {"epoch": 0}
    if process.rank == 1:
        checkpoints = Checkpointer(process.folder / "local", local=True)
        checkpoints.save(1, {"epoch": 7})
        checkpoints.restore(parts)
    return parts["epoch"]


def saving_shards(process):
    sharded = sharded_for(process.lib.name)
    parts, values = sharded.make(0), []
    with Checkpointer(process.folder / "sharded", background=True) as checkpoints:
        for step in (1, 2):
            sharded.train(parts)
            checkpoints.save(step, parts)
            values.append(sharded.values(parts))
    Checkpointer(process.folder / "lr[0.1]").save(2, parts)
    whole = sharded.make(0, sharded=False)
    sharded.train(whole)
    Checkpointer(process.folder / "whole").save(1, whole)
    refusal = attempt(save, process.folder / "refused", parts)
    return {"sharded": values, "whole": sharded.values(whole), "refusal": refusal}


def restoring_shards(process):
    sharded, outcomes = sharded_for(process.lib.name), {}
    for name in ("sharded", "whole"):
        parts = sharded.make(1)
        Checkpointer(folder_of_pair(process) / name).restore(parts, step=1)
        outcomes[name] = {"values": sharded.values(parts), "is sharded": sharded.is_sharded(parts)}
        sharded.train(parts)
        outcomes[name]["trained on"] = sharded.values(parts)
    return outcomes


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def dying(process):
    checkpoints = Checkpointer(process.folder / "run")
    checkpoints.save(1, used_parts(process))
    with mock.patch.object(
        encoding, "write_container", die if process.rank else encoding.write_container
    ):
        return [attempt(checkpoints.save, 2, used_parts(process, 2))]


PROGRAMS = {
    1: [resizing, restoring_shards],
    2: [saving, damage, failures, local, saving_shards, restoring_shards],
    3: [resizing, restoring_shards],
}
