import pytest
import torch
from torch.testing import assert_close

from tests.coords.inputs import noise, queries
from tests.coords.programs import energy, every_function
from tests.coords.test_sampling import OPTIONS
from tests.libraries import Library
from xutils.coords import local_ensemble, make_coord, resize, sample_at


@pytest.fixture
def tensor(request):
    return Library("torch", request.config.getoption("device"))


def with_gradients(function, *inputs):
    inputs = [value.clone().requires_grad_() for value in inputs]
    outputs = function(*inputs)
    return outputs, torch.autograd.grad(energy(outputs), inputs, materialize_grads=True)


def assert_like_grid_sample(images, coord, mode, padding):
    def theirs(images, coord):
        values = torch.nn.functional.grid_sample(images, coord.flip(-1), mode, padding, False)
        return values.movedim(1, -1)

    def ours(images, coord):
        return sample_at(images, coord, mode=mode, padding=padding)

    assert_close(with_gradients(ours, images, coord), with_gradients(theirs, images, coord))


@pytest.mark.parametrize("options", OPTIONS)
def test_values_and_gradients_are_those_of_grid_sample(tensor, options):
    images, coord = tensor(noise(2, 3, 5, 7)), tensor(queries(2, 6, 9))
    assert_like_grid_sample(images, coord, **options)
    assert_like_grid_sample(images.double(), coord.double(), **options)


@pytest.mark.parametrize("options", OPTIONS)
def test_grid_sample_agrees_on_centres_and_edges_too(tensor, options):
    images = tensor(noise(1, 3, 4, 8))
    halves = tensor([[[[row / 4, column / 8] for column in range(-9, 10)] for row in range(-5, 6)]])
    assert_like_grid_sample(images, halves.float(), **options)


def test_gradients_agree_with_finite_differences(tensor):
    images = tensor(noise(1, 2, 4, 5, dtype=float)).requires_grad_()
    coord = tensor(queries(1, 6, dtype=float)).requires_grad_()
    assert torch.autograd.gradcheck(local_ensemble, (images, coord))
    assert torch.autograd.gradcheck(lambda images: resize(images, (2, 7)), (images,))


@pytest.mark.slow
def test_compiles_as_one_graph_with_gradients(tensor):
    inputs = tensor(noise(2, 3, 8, 7)), tensor(queries(2, 9))
    compiled = torch.compile(every_function, fullgraph=True, dynamic=False)
    assert_close(with_gradients(compiled, *inputs), with_gradients(every_function, *inputs))


def test_compiled_code_takes_more_sizes_than_torch_would_recompile_for(tensor):
    def enlarge(image):
        grid = make_coord((2 * image.shape[-2], 2 * image.shape[-1]), like=image)
        return sample_at(image, grid), local_ensemble(image, grid), resize(image, scale=2)

    compiled = torch.compile(enlarge, fullgraph=True, backend="eager")
    for side in range(5, 7 + torch._dynamo.config.recompile_limit):
        image = tensor(noise(2, 3, side, side + 2, dtype="uint8"))
        assert_close(compiled(image), enlarge(image))


def test_vmap_maps_over_images(tensor):
    images, coord = tensor(noise(2, 3, 8, 7)), tensor(queries(2, 9))
    # The grids that come first have no batch axis of their own.
    assert_close(torch.vmap(every_function)(images, coord)[2:], every_function(images, coord)[2:])


def test_autocast_changes_nothing(tensor):
    inputs = tensor(noise(2, 3, 8, 7)), tensor(queries(2, 9))
    with torch.autocast(tensor.device, torch.bfloat16):
        outputs = every_function(*inputs)
    assert_close(outputs, every_function(*inputs), rtol=0, atol=0)


def test_results_stay_on_the_device_and_no_value_is_read():
    outputs = every_function(torch.empty(2, 3, 8, 7, device="meta"), queries(2, 9))
    assert all(output.is_meta for output in outputs)
