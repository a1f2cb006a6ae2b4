"""A single process: with no setup, and with a launcher's variables but no connection."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xutils as xu
from tests.libraries import environment, to_numpy
from xutils import distributed
from xutils import metrics as M
from xutils.serialization import Checkpointer


def test_the_collectives_give_copies(lib):
    tree = {"array": lib([1.0, 2.0])}
    distributed.init("numpy")
    distributed.barrier()
    for collective in (distributed.all_reduce, distributed.all_gather, distributed.broadcast):
        result = collective(tree)["array"]
        assert type(result) is type(tree["array"])
        assert to_numpy(result).tolist() == [1, 2]
        assert not np.shares_memory(to_numpy(result), to_numpy(tree["array"]))


def test_syncing_changes_no_result(lib):
    metric = M.Std()
    state = distributed.sync(metric, metric.update(metric.init(lib(0.0)), lib([1.0, 3.0])))
    assert to_numpy(metric.compute(state)) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.init("tensorflow"), "unknown backend"),
        (lambda: distributed.init("numpy", timeout=0), "positive number of seconds"),
        (lambda: distributed.all_reduce(1, "product"), "op must be"),
        (lambda: distributed.all_reduce({"name": "text"}), "got 'text'"),
        (lambda: distributed.all_reduce(1j), "complex"),
        (lambda: distributed.broadcast(1, source=1), "rank from 0 to 0"),
        (lambda: distributed.rank(group="data"), "torch.distributed is not running"),
        (lambda: distributed.shard_indices([1, 2]), "number of samples"),
        (lambda: distributed.sync(xu.Evaluator({"a": M.Mean()}), {}), r"compute\(sync=True\)"),
        (lambda: distributed.sync(M.Mean(), M.Mean().init(), axis_name="i"), "for a JAX state"),
        (lambda: xu.Evaluator({"a": M.Mean()}).compute(group="data"), "pass sync=True too"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(st.integers(0, 40), st.integers(1, 9))
def test_shards_are_equally_long_and_have_each_index_once_in_order(launched, n, size):
    shards = []
    for rank in range(size):
        launched(RANK=rank, WORLD_SIZE=size)
        shards.append(distributed.shard_indices(n))
    indices, mask = map(np.stack, zip(*shards, strict=True))
    assert indices.shape == (size, -(-n // size))
    assert indices[mask].tolist() == list(range(n))
    assert np.all((indices >= 0) & (indices < n))


def test_a_shard_gives_each_kind_of_item_its_mask(launched):
    launched(RANK=1, WORLD_SIZE=2)
    shard = distributed.shard_indices(3)
    assert list(shard.of("abc")) == [("c", True), ("c", False)]
    assert [item["mask"] for item in shard.of([{"x": 0}] * 3)] == [True, False]
    joined = [item["mask"].tolist() for item in shard.of([{"mask": [1, 0]}] * 3)]
    assert joined == [[True, False], [False, False]]


def test_a_launched_process_that_is_not_connected_reports_no_shard(launched, tmp_path):
    def batches():
        pytest.fail("the error should come before the loop")
        yield

    launched(RANK=1, WORLD_SIZE=2)
    assert (distributed.rank(), distributed.world_size(), distributed.is_main()) == (1, 2, False)
    for call in (
        distributed.barrier,
        lambda: xu.evaluate(abs, batches(), {"mae": M.MAE()}, sync=True),
        lambda: Checkpointer(tmp_path).save(1, {"part": 0}),
    ):
        with pytest.raises(RuntimeError, match=r"first call xutils\.distributed\.init"):
            call()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MASTER_PORT": ""}, "but not MASTER_PORT"),
        ({"MASTER_PORT": "high"}, "MASTER_PORT must be a whole number"),
        ({"RANK": 2}, "must be below WORLD_SIZE"),
        ({}, "NumPy cannot connect processes"),
    ],
)
def test_a_bad_launch_is_named(launched, variables, message):
    launched(
        **{"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1} | variables
    )
    with pytest.raises(ValueError, match=message):
        distributed.init("numpy")


def run_python(code):
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True, timeout=120)


def test_asking_for_the_rank_imports_no_framework():
    run_python(
        "import sys, xutils as xu; assert xu.distributed.is_main(); xu.distributed.barrier()\n"
        "assert not {'torch', 'jax'} & set(sys.modules)"
    )


@pytest.mark.jax
def test_asking_for_the_rank_starts_no_jax_backend():
    run_python(
        "import jax, xutils as xu; assert xu.distributed.world_size() == 1\n"
        "jax.config.update('jax_num_cpu_devices', 3); assert jax.device_count() == 3"
    )
