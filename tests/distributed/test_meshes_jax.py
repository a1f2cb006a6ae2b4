"""JAX in one program over the devices of one or several processes, which have two each."""

import math
import re

import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from tests.distributed.jobs import Raised
from tests.distributed.programs import meshes_jax as programs
from tests.metrics.every_metric import EACH_KIND, assert_reports
from tests.metrics.functions import FUNCTIONS, OF_NO_ARRAYS
from tests.metrics.helpers import assert_same
from tests.metrics.table import TABLE
from xutils import distributed
from xutils import metrics as M

pytestmark = pytest.mark.slow


@pytest.fixture
def meshes(job_of):
    return lambda size: job_of("jax", size, only="meshes_jax")


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", programs.AXIS_TYPES)
def test_sharded_batches_count_once_and_compile_once(meshes, size, kind, subtests):
    outcomes = [each[kind] for each in meshes(size)[programs.on_a_mesh]]
    for row in TABLE if (kind, size) == ("explicit", 1) else EACH_KIND:
        with subtests.test(row.name):
            for synced, _, _ in outcomes:
                assert_reports(synced, row)
            assert_reports(outcomes[-1][1], row)  # computed by the last process alone
    assert [compilations for *_, compilations in outcomes] == [1] * size


def test_judging_a_few_rows_moves_only_those_between_devices(meshes):
    moves = r"= \w+\[([\d,]+)\]\S* (?:all-gather|all-reduce|all-to-all|collective-permute)\("
    for text in meshes(1)[programs.programs_of_sharded_logits][0]:
        sizes = [math.prod(map(int, shape.split(","))) for shape in re.findall(moves, text)]
        assert 0 < max(sizes) <= 8 * 1000


def test_short_last_batches_run_as_they_are_even_if_the_devices_do_not_divide_them(meshes):
    scores, labels = programs.scores_and_labels()
    expected = {
        "acc": sk.accuracy_score(labels, scores.argmax(-1)),
        "auroc": sk.roc_auc_score(np.eye(4)[labels], scores),
        "seen": sk.confusion_matrix(labels, scores.argmax(-1)),
    }
    for outcomes in meshes(2)[programs.short_batches]:
        for report, compilations in outcomes.values():
            assert_same({key: np.asarray(value) for key, value in report.items()}, expected)
            assert compilations <= 3


def test_a_shard_map_in_the_model_gets_a_padded_batch(meshes):
    scores, labels = programs.scores_and_labels()
    for matrix in meshes(2)[programs.mapped_model]:
        np.testing.assert_array_equal(matrix, sk.confusion_matrix(labels, scores.argmax(-1)))


def test_a_host_metric_counts_a_global_batch_once(meshes):
    for report in meshes(2)[programs.host_metric_on_a_mesh]:
        np.testing.assert_equal(dict(report), {"each": [0, 1, 4, 9], "sum": 6})


def test_a_collection_runs_in_scan_inside_shard_map(meshes):
    scores, labels = (array[:16] for array in programs.scores_and_labels())
    pair = labels, scores.argmax(-1)
    for results in meshes(2)[programs.collection_in_a_scan_on_a_mesh]:
        assert_same(results, {"acc": sk.accuracy_score(*pair), "seen": sk.confusion_matrix(*pair)})


def test_sharded_batches_work_without_jit(meshes):
    for report in meshes(2)[programs.uncompiled]:
        np.testing.assert_equal(dict(report), {"each": [0, 1, 2, 3], "sum": 6, "gathered": 0.5})


def test_a_step_reports_its_batch_without_the_other_processes(meshes):
    first, last = meshes(2)[programs.stepped]
    assert first == [(5, 3), (5, 3), (110, 7)]
    assert last == [(5, 3), (5, 3), (100, 1), (110, 7)]


def test_the_pure_form_takes_explicitly_sharded_batches(meshes):
    scores, labels = programs.scores_and_labels()
    expected = sk.f1_score(labels[:20], scores[:20].argmax(-1), average="macro")
    assert meshes(2)[programs.pure_on_an_explicit_mesh] == pytest.approx([expected] * 2)


def test_batches_move_to_the_models_device(meshes):
    assert meshes(2)[programs.batches_on_another_device] == [{"mae": 1}] * 2


def test_global_batches_count_once_beside_own_ones_also_after_loading(meshes):
    expected = {"synced": 220, "alone": 120, "loaded": 220, "loaded alone": 120}
    expected |= {"resumed": 230, "merged": 450, "pure": 10}
    assert meshes(2)[programs.global_and_own] == [expected] * 2


def test_mixing_up_global_and_own_arrays_is_an_error(meshes):
    for outcomes in meshes(2)[programs.mesh_mistakes]:
        assert outcomes["own batches"].matches(ValueError, "make_array_from_process_local_data")
        assert outcomes["reducing"].matches(ValueError, "already spans the processes")


@pytest.mark.parametrize("size", [1, 2])
def test_sync_inside_shard_map(meshes, size, subtests):
    each = meshes(size)[programs.along_an_axis]
    for row in TABLE if size == 1 else EACH_KIND:
        with subtests.test(row.name):
            for results in each:
                assert_same(results[row.name], row.expected(row.inputs()))


def test_sync_inside_pmap_loses_no_bit(meshes):
    expected = {"sum": 2**40 + 3.125, "max": 2**40, "each": [2**40, 1, 0.125, 2]}
    for results in meshes(2)[programs.under_pmap]:
        np.testing.assert_equal(results, expected)


def test_sync_along_one_or_both_axes_of_a_mesh(meshes):
    for both, by_row, samples in meshes(3)[programs.two_axes]:
        assert (both, by_row.tolist(), samples.tolist()) == (15, [1, 5, 9], [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda state: distributed.sync(M.Mean(), state), "in shard_map or pmap pass axis_name"),
        (lambda state: distributed.sync(M.Mean(), state, axis_name="i"), "there is no axis 'i'"),
        (distributed.all_reduce, "inside a compiled function"),
    ],
)
def test_inside_a_plain_jit_the_error_says_what_to_do(call, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(call)(M.Mean().init("jax"))


def test_every_function_takes_any_explicit_sharding(meshes, subtests):
    ((outcomes, slopes),) = meshes(1)[programs.functions_on_explicit_axes]
    assert {name for name in M.__all__ if name.islower()} - set(FUNCTIONS) == set(OF_NO_ARRAYS)
    for (name, axis), result in outcomes.items():
        function, arrays = FUNCTIONS[name]
        with subtests.test(f"{name} {axis}"):
            assert not isinstance(result, Raised), result.trace
            assert_same(result, function(*arrays), rtol=1e-4)
    logits, labels = FUNCTIONS["cross_entropy"][1]
    assert_same(slopes, special.softmax(logits, -1) - np.eye(6)[labels])


def test_sdr_of_sharded_clips(meshes):
    (found,) = meshes(1)[programs.clips_on_a_mesh]
    assert found == pytest.approx(M.sdr(*programs.CLIPS).mean(), abs=1e-4)
