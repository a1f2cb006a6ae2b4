import contextlib
import io
from unittest import mock

import numpy as np

import xutils as xu
from tests.distributed.jobs import attempt
from tests.distributed.programs.collectives import on_host
from tests.metrics.every_metric import extras_of, metrics_of
from tests.metrics.helpers import take
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from xutils import distributed
from xutils import metrics as M
from xutils._engine import plan_of
from xutils._engine.schema import pack
from xutils._util import tree_map
from xutils.backend import backend_for, host


def without_first(process):
    """Split the samples among all processes but the first, unless the job has only one."""
    others = max(process.size - 1, 1)

    def choose(n):
        indices = np.array_split(np.arange(n), others)[process.rank - 1]
        return indices, np.ones(len(indices), bool)

    return choose if process.rank or process.size == 1 else None


def state_of(process, row, choose):
    metric, backend = row.metric, process.lib.name
    if choose is None:
        return metric.init(backend)
    indices, mask = choose(row.samples)
    inputs = {**take(row.inputs(), indices), "mask": mask}
    if backend == "torch":
        return metric.update(metric.init(backend), **tree_map(process.lib, inputs))
    # JAX would compile for minutes; the programs on meshes have it update every metric.
    saved = plan_of(metric).fields_on(host(), metric.update(metric.init(), **inputs), None)
    return pack(plan_of(metric).schema.restore(backend_for(backend).ops, saved, None))


def every_state(process):
    outcomes = {}
    for row in TABLE:
        state = state_of(process, row, distributed.shard_indices)
        before = tree_map(np.copy, on_host(state))
        sparse = state_of(process, row, without_first(process))
        synced = [distributed.sync(row.metric, own) for own in (state, state, sparse)]
        outcomes[row.name] = {
            "results": [on_host(row.metric.compute(each)) for each in synced],
            "backends": {backend_for(each).name for each in synced},
            "before": before,
            "after": on_host(state),
        }
    return outcomes


def every_evaluator(process):
    convert = process.lib if process.lib.name == "torch" else np.asarray
    reports = []
    for choose in (distributed.shard_indices, without_first(process)):
        evaluator = xu.Evaluator(metrics_of(TABLE))
        if choose is not None:
            evaluator.update(**tree_map(convert, extras_of(TABLE, choose)))
        reports += [evaluator.compute(sync=True), evaluator.compute(sync=True)]
    return reports


def every_host_metric(process):
    reports = {}
    for row in HOST_TABLE:
        indices, mask = distributed.shard_indices(row.samples)
        evaluator = xu.Evaluator({row.name: row.metric})
        evaluator.update(**take(row.inputs(), indices), mask=process.lib(mask))
        reports.update(evaluator.compute(sync=True))
    return reports


def collectives_used(process):
    engine, counts = backend_for(process.lib.name).collectives, []
    for rows in (TABLE[:1], TABLE):
        evaluator = xu.Evaluator(metrics_of(rows))
        with (
            mock.patch.object(engine, "gather", wraps=engine.gather) as gather,
            mock.patch.object(engine, "reduce", wraps=engine.reduce) as reduce,
        ):
            evaluator.compute(sync=True)
        counts.append((gather.call_count, reduce.call_count))
    return counts


def known_cases(process):
    lib, first = process.lib, process.rank == 0
    results = {}

    indices, mask = distributed.shard_indices(3)
    batch = tuple(map(lib, (np.eye(2)[[0, 1, 1]][indices], np.zeros(2, int), mask)))
    results["padding"] = xu.evaluate(lambda x: x, [batch], {"acc": M.Accuracy()}, sync=True)

    evaluator = xu.Evaluator({"mean": M.Mean()})
    if first:
        evaluator.update(values=lib([2.0, 4.0]))
    results["one has data"] = evaluator.compute(sync=True)

    evaluator.reset()
    results["none has data"] = evaluator.compute(sync=True)
    for value in (1.0, 0.0):
        evaluator.update(values=lib([value]))
        results["syncing midway"] = evaluator.compute(sync=True)
    return results


def on_the_host(process):
    suite = M.Collection(
        {"length": M.mean_of_each(lambda text: len(text)), "n": M.Sum().on(values="n")}
    )
    batch = {"pred": ["a", "bb"] if process.rank else ["cccccc"], "n": process.lib([1.0])}
    evaluator, state = xu.Evaluator(suite), suite.update(suite.init(process.lib.name), **batch)
    evaluator.update(**batch)
    return [
        evaluator.compute(sync=True),
        tree_map(float, suite.compute(distributed.sync(suite, state))),
    ]


def named_samples(process):
    evaluator = xu.Evaluator({"error": M.PerSample(M.Mean()).on(id="path")})
    paths = ["a.wav", "padding"] if process.rank == 0 else ["ü" * 40, "c.wav"]
    values = process.lib([process.rank + 0.5, 9.0])
    evaluator.update(values=values, mask=process.lib([True, process.rank == 1]), path=paths)
    return evaluator.compute(sync=True)


def by_position(process):
    """Each process has a value of its own, which its positions must not be paired on."""
    reports = []
    for size in (5, 1500):
        pair = [xu.Evaluator({"mean": M.Bootstrap(M.Mean())}) for _ in range(2)]
        for gain, evaluator in enumerate(pair):
            evaluator.update(values=process.lib(np.full(size, process.rank + gain, np.float32)))
        reports.append((pair[0].compute(sync=True), xu.compare(*pair, sync=True)))
    return reports


def wide_sums(process):
    evaluator = xu.Evaluator({"sum": M.Sum()})
    values = [2.0**40, 1.0] if process.rank == 0 else [2.0**-3, 2.0]
    evaluator.update(values=process.lib(np.float32(values)))
    return evaluator.compute(sync=True)


def found_keys(process):
    metrics = {"loss": M.Loss(), "each": M.PerSample(M.Loss())}
    evaluator = xu.Evaluator(dict(reversed(metrics.items())) if process.rank == 1 else metrics)
    if process.rank:
        losses = {"kl": [1.0, 2.0], "ce": [4.0, 4.0]} if process.rank == 1 else {"kl": [6.0, 3.0]}
        evaluator.update(loss={key: process.lib(value) for key, value in losses.items()})
    return evaluator.compute(sync=True)


def function_keys(process):
    """The first process sees no batch. Then it sees a sample that lacks a key."""
    each = M.mean_of_each(lambda sample: sample)
    square = M.mean_of(lambda values: {"square": values**2}).on(values="x")
    evaluator = xu.Evaluator({"each": M.Bootstrap(each), "arrays": square})
    if process.rank:
        samples = [{"hit": 1.0, "size": 2.0}, {"hit": 1.0, "size": 4.0}]
        evaluator.update(values=samples, x=process.lib([1.0, 3.0]))
    report = evaluator.compute(sync=True)
    if not process.rank:
        evaluator.update(values=[{"hit": 0.0}], x=process.lib([1.0]))
    return report, attempt(evaluator.compute, sync=True)


def bad_states(process):
    rank = process.rank
    labels = xu.Evaluator({"f1": M.F1(2)})
    labels.update([0, 1], [0, 7 if rank else 1])
    buffer = xu.Evaluator({"auroc": M.AUROC(capacity=3)})
    buffer.update([0.1, 0.9], [0, 1])
    mean = M.Mean()
    return {
        "options": attempt(xu.Evaluator({"acc": M.Accuracy(top_k=rank + 1)}).compute, sync=True),
        "names": attempt(xu.Evaluator({f"mean{rank}": mean}).compute, sync=True),
        "pure": attempt(distributed.sync, M.MSE() if rank else M.MAE(), M.MAE().init()),
        "state": attempt(distributed.sync, mean, M.Max().init() if rank else mean.init()),
        "labels": attempt(labels.compute, sync=True),
        "capacity": attempt(buffer.compute, sync=True),
    }


def evaluating(process):
    batches = [(process.lib([float(process.rank)]), process.lib([0.0]))]
    arguments, shown = (lambda x: x, batches, {"mae": M.MAE()}), io.StringIO()
    with contextlib.redirect_stderr(shown):
        own = xu.evaluate(*arguments, sync=False, progress=True)
    return attempt(xu.evaluate, *arguments), own, shown.getvalue()


_ALWAYS = [every_state, every_evaluator]
PROGRAMS = {
    1: _ALWAYS,
    2: [
        *_ALWAYS,
        collectives_used,
        known_cases,
        on_the_host,
        every_host_metric,
        named_samples,
        by_position,
        wide_sums,
        function_keys,
        bad_states,
        evaluating,
    ],
    3: [*_ALWAYS, found_keys],
}
