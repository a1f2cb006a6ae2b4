"""The collectives on 1, 2 and 3 real processes, against NumPy."""

import numpy as np
import pytest

from tests.distributed.programs import collectives as programs


def test_each_process_knows_its_place_and_listens_on_loopback_only(job):
    for rank, (*position, addresses) in enumerate(job[programs.position]):
        assert position == [rank, job.size, rank == 0]
        assert addresses is None or addresses <= {"127.0.0.1"}
        assert addresses != set() or job.size == 1


def test_the_processes_end_cleanly(job):
    assert job.codes == [0] * job.size, [job.log(rank) for rank in range(job.size)]


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
def test_all_reduce_is_numpys_in_wide_arithmetic(job, op):
    trees = [programs.tree_of(rank) | programs.wide_tree_of(rank) for rank in range(job.size)]
    for results, *_ in job[programs.reductions]:
        assert results[op].keys() == trees[0].keys()
        for name, result in results[op].items():
            each = np.stack([tree[name] for tree in trees])
            is_float = each.dtype.kind not in "biu"
            expected = getattr(np, op)(each.astype(np.float64) if is_float else each, axis=0)
            if is_float or op in ("min", "max"):
                assert result.dtype == each.dtype, name
            if is_float or op == "mean":
                expected = expected.astype(result.dtype).astype(np.float64)
                result = result.astype(np.float64)
            assert result.shape == expected.shape, name
            np.testing.assert_array_equal(result, expected, err_msg=name)


def test_all_reduce_keeps_its_input_and_each_leafs_type(job):
    for rank, (_, after, backends, numbers) in enumerate(job[programs.reductions]):
        np.testing.assert_equal(after, programs.tree_of(rank) | programs.wide_tree_of(rank))
        assert (backends["float32"], backends["float64"]) == (job.backend, "numpy")
        assert numbers == programs.Point(sum(range(job.size + 1)), [job.size / 2, None])
        assert type(numbers.x) is int


def test_all_gather_joins_unequal_lengths_in_rank_order(job):
    ranks = list(range(job.size))
    for gathered, backend in job[programs.gathering]:
        assert gathered["rows"].tolist() == [[r] * 3 for r in ranks for _ in range(2 * r)]
        assert (gathered["rows"].dtype.name, backend) == ("bfloat16", job.backend)
        assert gathered["rank"].tolist() == ranks
        assert gathered["wide"].tolist() == [2**60 + 1] * job.size


def test_broadcast_gives_every_process_the_sources_tree(job):
    for tree, backend, point in job[programs.broadcasting]:
        np.testing.assert_equal(tree, {"name": "rün", 3: (None, 2**70, True), "array": [0, 1, 2]})
        assert backend == job.backend
        assert (point.x, point.y.tolist()) == (0, [0.1])


def test_none_passes_the_barrier_before_all_have_come(job):
    assert job[programs.waiting] == [job.size] * job.size


def test_the_old_names_reach_all_processes(job):
    for mean, each in job[programs.old_names]:
        assert mean.tolist() == [(job.size - 1) / 2]
        assert [array.tolist() for array in each] == [[rank] for rank in range(job.size)]


@pytest.mark.parametrize(
    ("mistake", "kind", "phrase"),
    [
        ("shape", ValueError, "tree['a'] is float64 (3, 2) on process 0 and float64 (2, 3) on"),
        ("key", ValueError, "tree['key1'] is absent on process 0"),
        ("op", ValueError, "op is min on process 0 and max on process 1"),
        ("rows", ValueError, "rows of shape (2,) on process 1"),
        ("source", ValueError, "source is 0 on process 0 and 1 on process 1"),
        ("call", RuntimeError, "process 0 called barrier while process 1 called all_reduce"),
        ("object", Exception, "cannot send a"),
    ],
)
def test_processes_that_disagree_all_get_an_error_and_can_go_on(pair, mistake, kind, phrase):
    for outcomes in pair[programs.mistakes]:
        assert outcomes[mistake].matches(kind, phrase)
        assert outcomes["afterwards"] == 2
