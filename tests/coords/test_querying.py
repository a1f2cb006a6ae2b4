import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.coords.inputs import noise
from tests.libraries import to_numpy
from xutils.coords import fourier_features, make_coord, query_grid, sample_at


@pytest.mark.parametrize("shape", [(11,), (3, 4, 5)], ids=str)
@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_each_cell_gets_its_own_coordinate_from_chunks_of_one_shape(lib, shape, chunk_size):
    ranges, shapes = [(2, -3)] * len(shape), set()

    def model(coord):
        shapes.add(tuple(coord.shape))
        return {"all": coord, "first": coord[:, 0], "batch": coord[None, ...] * 2}

    found = query_grid(model, shape, ranges, chunk_size=chunk_size, like=lib(0.0))
    grid = make_coord(shape, ranges, flatten=False)
    for name, expected in {"all": grid, "first": grid[..., 0], "batch": 2 * grid[None]}.items():
        assert found[name].shape == expected.shape
        assert_allclose(to_numpy(found[name]), expected, atol=1e-6)
    assert shapes == {(min(chunk_size, np.prod(shape)), len(shape))}


def test_a_batch_of_volumes_comes_back_from_its_own_grid(backend):
    volumes = noise(2, 3, 4, 5, 6)
    given = backend(volumes)
    found = query_grid(lambda coord: sample_at(given, coord), (4, 5, 6), chunk_size=50, like=given)
    assert_array_equal(to_numpy(found), np.moveaxis(volumes, 1, -1))


def wide_model(coord):
    return fourier_features(coord, 32).sum(-1)


def test_memory_is_that_of_the_result_and_of_one_chunk():
    tracemalloc.start()
    result = query_grid(wide_model, (64, 64, 64), chunk_size=512)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * result.nbytes  # the features of all cells would be 192 times as large


@pytest.mark.torch
def test_a_torch_module_compiles_once_and_keeps_no_activations_for_its_gradient():
    import torch

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
    graphs, saved = [], []

    def counting(graph, _):
        graphs.append(graph)
        return graph

    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = query_grid(torch.compile(net, backend=counting), (5, 6, 7), chunk_size=32)
    expected = net(make_coord((5, 6, 7), flatten=False, like="torch"))
    gradients = [torch.autograd.grad((x**2).mean(), net.parameters()) for x in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))
    assert len(graphs) == 1
    assert sum(x.numel() for x in saved) < 32


@pytest.mark.jax
def test_a_flax_module_is_traced_once_and_its_gradient_holds_one_chunk():
    import jax
    from flax import nnx

    traces = []

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(3, 64, rngs=rngs), nnx.Linear(64, 2, rngs=rngs)

        def __call__(self, coord):
            traces.append(coord.shape)
            return self.last(nnx.tanh(self.first(coord)))

    net, shape = Net(nnx.Rngs(0)), (30, 30, 30)
    found = query_grid(net, shape, chunk_size=256)
    assert traces == [(256, 3)]
    grid = make_coord(shape, flatten=False, like="jax")
    assert_allclose(found, net(grid), atol=1e-5)

    in_chunks = jax.jit(jax.grad(lambda net: (query_grid(net, shape, chunk_size=256) ** 2).mean()))
    in_chunks = in_chunks.lower(net).compile()
    expected = jax.jit(jax.grad(lambda net: (net(grid) ** 2).mean()))(net)
    for own, other in zip(*map(jax.tree.leaves, (in_chunks(net), expected)), strict=True):
        assert_allclose(own, other, atol=1e-5)
    assert in_chunks.memory_analysis().temp_size_in_bytes < 30**3 * 64 * 4 / 4
