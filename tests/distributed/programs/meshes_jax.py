import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xutils as xu
from tests.distributed.jobs import attempt
from tests.distributed.programs.collectives import on_host
from tests.libraries import compiled_steps
from tests.metrics.every_metric import EACH_KIND, extras_of, metrics_of, padded_to
from tests.metrics.functions import FUNCTIONS
from tests.metrics.helpers import bounded, take
from tests.metrics.table import TABLE
from xutils import distributed
from xutils import metrics as M

AXIS_TYPES = {"auto": AxisType.Auto, "explicit": AxisType.Explicit}


CLIPS = np.float32(np.random.default_rng(0).normal(size=(2, 12, 2000)))


def mesh_of(kind):
    return jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AXIS_TYPES[kind],))


def spread(tree, mesh, spec=("data",)):
    def place(array):
        sharding = NamedSharding(mesh, P(*spec))
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(place, tree)


def on_a_mesh(process):
    """Each metric in two batches, of which the mask splits the samples."""
    outcomes = {}
    for kind in AXIS_TYPES:
        rows = TABLE if (kind, process.size) == ("explicit", 1) else EACH_KIND
        evaluator, mesh = xu.Evaluator(metrics_of(rows)), mesh_of(kind)
        with compiled_steps() as compiled:
            for is_late in (False, True):

                def choose(n, is_late=is_late, mesh=mesh):
                    indices, mask = padded_to(mesh.size)(n)
                    return indices, mask & ((indices > 3) == is_late)

                evaluator.update(**spread(extras_of(rows, choose), mesh))
        alone = evaluator.compute() if process.rank == process.size - 1 else None
        outcomes[kind] = evaluator.compute(sync=True), alone, len(compiled)
    return outcomes


def clips_on_a_mesh(process):
    """With a filter so long that LAPACK would share out a batch of its equations among threads."""
    evaluator = xu.Evaluator({"sdr": M.SDR()})
    evaluator.update(*spread(list(CLIPS), mesh_of("auto")))
    return evaluator.compute(sync=True)["sdr"]


def scores_and_labels():
    rng = np.random.default_rng(0)
    return rng.normal(size=(23, 4)).astype(np.float32), rng.integers(0, 4, 23)


def short_batches(process):
    """Batches of 8, 8 and 4 on the mesh, then 3 that the devices do not divide."""
    data, outcomes = scores_and_labels(), {}
    metrics = {
        "acc": M.Accuracy(),
        "auroc": M.AUROC(4, from_logits=False),
        "seen": M.ConfusionMatrix(4),
    }
    for kind, is_set in (("auto", False), ("explicit", False), ("explicit", True)):
        mesh = mesh_of(kind)
        edges = itertools.pairwise([0, 8, 16, 20, 23])
        *batches, last = [tuple(array[start:stop] for array in data) for start, stop in edges]
        model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
        model.kernel.set_value(spread(np.eye(4, dtype=np.float32), mesh, ()))
        model.bias.set_value(spread(np.zeros(4, np.float32), mesh, ()))
        with compiled_steps() as compiled, jax.set_mesh(mesh if is_set else None):
            report = xu.evaluate(model, [*spread(batches, mesh), last], metrics, sync=True)
        outcomes[kind, is_set] = report, len(compiled)
    return outcomes


def mapped_model(process):
    """A model with a shard_map in it, which cannot take the last batch of 3."""
    mesh, data = mesh_of("explicit"), scores_and_labels()
    batches = [spread(tuple(x[:20] for x in data), mesh), tuple(x[20:] for x in data)]
    model = jax.shard_map(jnp.multiply, mesh=mesh, in_specs=(P(), P("data")), out_specs=P("data"))
    weight = spread(np.ones(4, np.float32), mesh, ())
    metrics = {"seen": M.ConfusionMatrix(4)}
    return xu.evaluate(model, batches, metrics, variables=weight, sync=True)["seen"]


def host_metric_on_a_mesh(process):
    evaluator = xu.Evaluator({"each": M.PerSample(M.mean_of_each(lambda x: x * x)), "sum": M.Sum()})
    evaluator.update(values=spread(np.arange(4.0), mesh_of("explicit")))
    return evaluator.compute(sync=True)


def collection_in_a_scan_on_a_mesh(process):
    suite, mesh = M.Collection({"acc": M.Accuracy(), "seen": M.ConfusionMatrix(4)}), mesh_of("auto")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
    def state_of(batches):
        start = jax.lax.pcast(suite.init("jax"), "data", to="varying")
        own, _ = jax.lax.scan(
            lambda state, batch: (suite.update(state, *batch), None), start, batches
        )
        return distributed.sync(suite, own, axis_name="data")

    batches = tuple(x[:16].reshape(8, 2, *x.shape[1:]) for x in scores_and_labels())
    return on_host(suite.compute(distributed.sync(suite, state_of(spread(batches, mesh)))))


def uncompiled(process):
    gathered = M.mean_of(lambda values: values[jax.numpy.arange(4) // 2])
    metrics = {"each": M.PerSample(M.Mean()), "sum": M.Sum(), "gathered": gathered}
    evaluator = xu.Evaluator(metrics, jit=False)
    evaluator.update(values=spread(np.arange(4.0), mesh_of("explicit")))
    return evaluator.compute(sync=True)


def stepped(process):
    """A global batch, and then one that only the last process has."""
    evaluator = xu.Evaluator({"each": M.PerSample(M.Mean()), "sum": M.Sum()})
    batch = {"values": np.arange(4.0), "mask": np.arange(4) != 1}
    reports = [evaluator.step(**spread(batch, mesh_of("explicit"))) for _ in range(2)]
    if process.rank == process.size - 1:
        reports.append(evaluator.step(jax.device_put(np.array([100.0]), jax.local_devices()[0])))
    return [(report["sum"], report.samples) for report in (*reports, evaluator.compute(sync=True))]


def pure_on_an_explicit_mesh(process):
    metric, batch = M.F1(4), spread(tuple(x[:20] for x in scores_and_labels()), mesh_of("explicit"))
    state = metric.update(jax.jit(metric.update)(metric.init("jax"), *batch), *batch)
    return float(metric.compute(state))


def batches_on_another_device(process):
    weights, inputs = (jax.device_put(np.ones(2), device) for device in jax.local_devices())
    return xu.evaluate(jnp.add, [(inputs, inputs)], {"mae": M.MAE()}, variables=weights, sync=False)


def global_and_own(process):
    """1 + 2 + 3 + 4 on the mesh, twice, around 100 of each process's own."""
    metrics, mesh = {"sum": M.Sum()}, mesh_of("auto")
    shared = spread(np.arange(1.0, 5.0), mesh)
    evaluator = xu.Evaluator(metrics)
    evaluator.update(values=shared)
    evaluator.update(values=jax.device_put(np.array([100.0]), jax.local_devices()[0]))
    evaluator.update(values=shared)
    results = {"synced": evaluator.compute(sync=True), "alone": evaluator.compute()}

    loaded = xu.Evaluator(metrics)
    loaded.load_state_dict(evaluator.state_dict())
    results |= {"loaded": loaded.compute(sync=True), "loaded alone": loaded.compute()}
    loaded.update(values=shared)
    results["resumed"] = loaded.compute(sync=True)
    loaded.merge(evaluator)
    results["merged"] = loaded.compute(sync=True)

    metric = M.Sum()
    state = jax.jit(metric.update)(metric.init(shared), shared)
    results["pure"] = {"sum": float(metric.compute(distributed.sync(metric, state)))}
    return {name: report["sum"] for name, report in results.items()}


def mesh_mistakes(process):
    weight = spread(np.ones(1, np.float32), mesh_of("auto"), ())
    own = [(np.float32([process.rank]), np.float32([0]))]
    return {
        "own batches": attempt(
            xu.evaluate, jnp.multiply, own, {"mae": M.MAE()}, variables=weight, sync=True
        ),
        "reducing": attempt(distributed.all_reduce, weight),
    }


def along_an_axis(process):
    """All metrics in one shard_map, whose check that the result is replicated is on."""
    rows = TABLE if process.size == 1 else EACH_KIND
    metrics, mesh = {row.name: bounded(row.metric, 90) for row in rows}, mesh_of("explicit")
    batches = {}
    for row in rows:
        indices, mask = padded_to(mesh.size)(row.samples)
        batches[row.name] = {**take(row.inputs(), indices), "mask": mask}

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
    def states_of(batches):
        own = {n: metric.update(metric.init("jax"), **batches[n]) for n, metric in metrics.items()}
        return {n: distributed.sync(metrics[n], own[n], axis_name="data") for n in metrics}

    states = states_of(spread(batches, mesh))
    # The states are already global, so syncing the processes must add nothing.
    states = {name: distributed.sync(metrics[name], state) for name, state in states.items()}
    return {name: on_host(metrics[name].compute(state)) for name, state in states.items()}


def under_pmap(process):
    metrics = {"sum": M.Sum(), "max": M.Max(), "each": M.PerSample(M.Mean(), capacity=9)}
    values = np.float32([2.0**40, 1.0, 2.0**-3, 2.0]).reshape(2, 2, 1)[process.rank]

    def states_of(values):
        own = {name: m.update(m.init("jax"), values) for name, m in metrics.items()}
        return {name: distributed.sync(m, own[name], axis_name="i") for name, m in metrics.items()}

    states = jax.pmap(states_of, axis_name="i")(values)
    last = jax.tree.map(lambda array: np.asarray(array.addressable_data(1))[0], states)
    return {name: metrics[name].compute(state) for name, state in last.items()}


def two_axes(process):
    metric, growing = M.Sum(), M.PerSample(M.Mean())
    mesh = jax.make_mesh((3, 2), ("rows", "columns"), (jax.sharding.AxisType.Explicit,) * 2)
    values = spread(np.arange(6.0), mesh, [("rows", "columns")])

    def sums(values):
        state = metric.update(metric.init("jax"), values)
        both = distributed.sync(metric, state, axis_name=("rows", "columns"))
        by_row = distributed.sync(metric, state, axis_name="columns")
        kept = {**growing.init("jax"), "samples.value": values, "samples.weight": values * 0 + 1}
        kept = distributed.sync(growing, kept, axis_name=("rows", "columns"))
        return metric.compute(both), metric.compute(by_row)[None], growing.compute(kept)

    mapped = jax.jit(jax.shard_map(sums, mesh=mesh, out_specs=(P(), P("rows"), P())))
    with jax.enable_x64(True):
        return on_host(jax.device_put(mapped(values), NamedSharding(mesh, P())))


def functions_on_explicit_axes(process):
    """With the first input sharded along its first, second and last axis in turn."""
    mesh, outcomes = mesh_of("explicit"), {}
    for name, (function, (first, *others)) in FUNCTIONS.items():
        for axis in {0, min(1, first.ndim - 1), first.ndim - 1}:
            arrays = [spread(first, mesh, [None] * axis + ["data"]), *spread(others, mesh, ())]
            outcomes[name, axis] = attempt(lambda f=function, x=arrays: on_host(jax.jit(f)(*x)))
    logits, labels = FUNCTIONS["cross_entropy"][1]
    with jax.set_mesh(mesh):
        by_class = spread(logits, mesh, (None, "data"))
        outcomes["cross_entropy", "eager"] = on_host(M.cross_entropy(by_class, labels))
        slopes = jax.jit(jax.grad(lambda logits: M.cross_entropy(logits, labels).sum()))(by_class)
    return outcomes, on_host(slopes)


def programs_of_sharded_logits(process):
    """The compiled text of a perplexity's update, without a mask and with one."""
    batch = np.zeros((16, 64, 1000), np.float32), np.zeros((16, 64), np.int32)
    logits, labels = spread(batch, mesh_of("auto"))
    return [
        jax.jit(metric.update).lower(metric.init(logits), logits, labels).compile().as_text()
        for metric in (M.Perplexity(), M.Perplexity(ignore_index=-100))
    ]


PROGRAMS = {
    1: [
        *(on_a_mesh, clips_on_a_mesh, along_an_axis, functions_on_explicit_axes),
        programs_of_sharded_logits,
    ],
    2: [
        *(on_a_mesh, short_batches, uncompiled, global_and_own, mesh_mistakes),
        *(along_an_axis, under_pmap, pure_on_an_explicit_mesh, batches_on_another_device),
        *(mapped_model, host_metric_on_a_mesh, collection_in_a_scan_on_a_mesh, stepped),
    ],
    3: [two_axes],
}
