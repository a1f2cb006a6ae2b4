import copy
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import xutils as xu
from tests.distributed.jobs import attempt
from tests.distributed.programs import sharded_torch
from tests.libraries import Library
from tests.metrics.image.networks import weights_file
from xutils import distributed
from xutils import metrics as M
from xutils.training import global_norm


def subgroups(process):
    group = dist.new_group([1, 2])
    if process.rank == 0:
        return {"outsider": attempt(distributed.barrier, group=group)}
    own, metric = torch.tensor([float(process.rank)]), M.Sum()
    distributed.barrier(group=group)
    state = distributed.sync(metric, metric.update(metric.init("torch"), own), group=group)
    report = xu.evaluate(lambda x: x, [(own, 0 * own)], {"mae": M.MAE()}, sync=True, group=group)
    return {
        "position": (distributed.rank(group=group), distributed.world_size(group=group)),
        "shard": distributed.shard_indices(4, group=group).indices.tolist(),
        "sum": distributed.all_reduce(own, group=group).item(),
        "gathered": distributed.all_gather(own, group=group).tolist(),
        "broadcast": distributed.broadcast(process.rank, group=group),
        "state": metric.compute(state).item(),
        "report": report,
    }


def gradient_norms(process):
    """Gradient norms, gathered and under FSDP2, of a model whose last layer has an empty shard."""
    model, evaluator = sharded_torch.make(0, True)["model"], xu.Evaluator({"norm": M.GradNorm()})
    model(torch.arange(12.0).reshape(2, 6)).square().mean().backward()
    gathered = torch.cat([weight.grad.full_tensor().ravel() for weight in model.parameters()])
    evaluator.update(grad_norm=global_norm(model))
    mesh = init_device_mesh("cpu", (process.size,))
    laid_out = [DTensor.from_local(torch.ones(4), mesh, [way]) for way in (Partial(), Replicate())]
    mixed = global_norm([*laid_out, torch.tensor(4.0, dtype=torch.float64)])
    return gathered.norm().item(), evaluator.compute()["norm"], mixed.item()


def silence(process):
    distributed.barrier()  # the short timeout holds for making the group too
    group = dist.new_group([0, 1], timeout=timedelta(seconds=5))
    outcome = attempt(distributed.barrier, group=group) if process.rank == 0 else None
    distributed.barrier()
    return [outcome]


def data_loader(process):
    dataset = TensorDataset(torch.arange(11.0)[:, None], torch.zeros(11, 1))
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    loader = DataLoader(distributed.shard_indices(len(dataset)).of(dataset), batch_size=3)
    metrics = {"mae": M.MAE(), "each": M.PerSample(M.MAE())}
    mesh = init_device_mesh("cpu", (process.size,))
    models = DistributedDataParallel(copy.deepcopy(model)), fully_shard(model, mesh=mesh)
    return [xu.evaluate(model, loader, metrics, sync=True) for model in models]


def uneven_last_batches(process):
    """Under FSDP2, a process that ran a batch more often than its peer would wait for ever."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    fully_shard(model, mesh=init_device_mesh("cpu", (process.size,)))
    batches = [(torch.ones(n, 1), torch.zeros(n, 1)) for n in (8, 8 - process.rank)]
    with warnings.catch_warnings(), Library("torch-dynamo").active():
        warnings.filterwarnings("ignore", ".*compiled in pieces")
        return xu.evaluate(model, batches, {"sum": M.Sum().on(values="pred")}, jit=True, sync=True)


def replicas_with_buffers(process):
    """After training, batch norm statistics differ by process. Only the second has a batch."""
    model = DistributedDataParallel(torch.nn.BatchNorm1d(1, momentum=1.0))
    own = torch.tensor([[-1.0], [0.0], [1.0]]) + 10 * (1 + process.rank)
    batches, metrics = [(torch.zeros(1, 1), torch.zeros(1, 1))], {"mae": M.MAE()}
    model(own).sum().backward()
    together = xu.evaluate(model, batches * process.rank, metrics, sync=True)
    model(own).sum().backward()
    alone = xu.evaluate(model, batches, metrics, sync=False) if process.rank == 1 else None
    model(own).sum().backward()
    return together, alone, distributed.all_reduce(1)


def sharded_with_named_inputs(process):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    fully_shard(model, mesh=init_device_mesh("cpu", (process.size,)))
    batches = [({"input": torch.ones(2, 1)}, torch.zeros(2, 1))] * 2
    return xu.evaluate(model, batches, {"sum": M.Sum().on(values="pred")}, sync=True)


def dtensor_inputs(process):
    mesh = init_device_mesh("cpu", (process.size,))
    images = DTensor.from_local(torch.ones(1, 3, 35, 35), mesh, [Shard(0)])
    mae, evaluator = M.MAE(), xu.Evaluator({"mae": M.MAE()})
    on_host = xu.Evaluator({"each": M.mean_of_each(lambda pred, target: 0.0)})
    options = {"net": "alex", "weights": weights_file("alex"), "data_range": 1}
    refusals = [
        attempt(evaluator.update, images, images),
        attempt(on_host.update, images, images),
        attempt(mae.update, mae.init("torch"), images.to_local(), images),
        attempt(M.lpips, images, images, **options),
    ]
    evaluator.update(images.to_local(), 3 * images.to_local())
    return refusals, evaluator.compute(sync=True)


PROGRAMS = {
    1: [data_loader, dtensor_inputs],
    2: [
        data_loader,
        uneven_last_batches,
        replicas_with_buffers,
        gradient_norms,
        sharded_with_named_inputs,
    ],
    3: [data_loader, subgroups, silence],
}
