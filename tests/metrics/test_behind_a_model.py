"""Metrics as they are used: in one compiled step with a model, whose outputs it has to round."""

import importlib
import itertools

import numpy as np
import pytest

from tests.libraries import Library, params, to_numpy
from tests.metrics import heads
from tests.metrics.functions import FUNCTIONS
from tests.metrics.helpers import assert_same, bounded
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._util import tree_map

pytestmark = pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for")

PARTS = 6  # steps, since compiling takes more than twice as long for twice the metrics
NOT_OF_OUTPUTS = ("global_norm", "length_mask")
INPUTS = list(dict.fromkeys(row.make.__name__ for row in TABLE))


def cases(parts):
    """Each part in each dtype, on both frameworks."""
    return pytest.mark.parametrize(
        ("framework", "dtype", "part"),
        [
            pytest.param(name, *case, marks=[getattr(pytest.mark, name), pytest.mark.slow])
            for name, *case in itertools.product(("jax", "torch"), heads.DTYPES, range(parts))
        ],
        indirect=["framework"],
    )


def compiled(framework, function):
    if framework.backend == "jax":
        return importlib.import_module("jax").jit(function)
    torch = importlib.import_module("torch")
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


class Model:
    """A head for each of the `wanted` arrays. The two linear heads take turns, also by dtype."""

    def __init__(self, framework, dtype, wanted):
        self.framework, self.heads, self.arguments = framework, {}, {}
        for turn, (name, array) in enumerate(wanted.items(), list(heads.DTYPES).index(dtype)):
            head = heads.head_for(array, (heads.dense, heads.tied_embedding)[turn % 2])
            self.heads[name] = head, array.shape
            self.arguments[name] = [*map(framework, heads.arguments_for(head, array, dtype))]

    def __call__(self, arguments):
        return {
            name: head(*arguments[name]).reshape(shape)
            for name, (head, shape) in self.heads.items()
            if name in arguments
        }

    def outputs(self):
        """In NumPy. A compiler reorders the inside of a softmax, so that one is compiled, alone."""
        soft = {n: x for n, x in self.arguments.items() if self.heads[n][0] is heads.softmax}
        of_softmax = compiled(self.framework, self.__call__)(soft) if soft else {}
        return tree_map(to_numpy, self(self.arguments) | of_softmax)


def assert_all_same(found, expected):
    """Names every result that differs."""
    messages = []
    for name in expected:
        try:
            assert_same(found[name], expected[name])
        except AssertionError as error:
            messages.append(f"{name}: {' '.join(str(error).split())}")
    assert not messages, "\n".join(messages)


@cases(PARTS)
def test_every_metric_gives_its_uncompiled_result(framework, dtype, part):
    # Rows with the same inputs read one head, since a second use of a value changes the fusions.
    metrics, wanted, others = {}, {}, {}
    for row in [row for row in TABLE if row.make.__name__ in INPUTS[part::PARTS]]:
        inputs = row.inputs()
        keys = {name: f"{row.make.__name__} {row.samples} {name}" for name in inputs}
        metrics[row.name] = bounded(row.metric, row.samples).on(**keys)
        for place, name in enumerate(inputs):
            (others if place else wanted)[keys[name]] = inputs[name]
    suite, model = M.Collection(metrics), Model(framework, dtype, wanted)

    def step(stacked, arguments, others):
        return suite.update(tree_map(lambda x: x[0], stacked), **model(arguments), **others)

    # torch traces a function twice if an argument is a float64 scalar, so the state gets an axis.
    state = tree_map(lambda x: x[None], suite.init(framework(0.0)))
    state = compiled(framework, step)(state, model.arguments, tree_map(framework, others))
    uncompiled = suite.update(suite.init(), **model.outputs(), **others)
    found, expected = (
        {name: metric.compute(states[name]) for name, metric in metrics.items()}
        for states in (state, uncompiled)
    )
    assert_all_same(found, expected)


@cases(3)
def test_every_function_gives_its_uncompiled_result(framework, dtype, part):
    names = [name for name in FUNCTIONS if name not in NOT_OF_OUTPUTS][part::3]
    functions = {name: FUNCTIONS[name][0] for name in names}
    model = Model(framework, dtype, {name: FUNCTIONS[name][1][0] for name in functions})
    others = {name: FUNCTIONS[name][1][1:] for name in functions}

    def results(outputs, others):
        return {name: functions[name](outputs[name], *others[name]) for name in functions}

    step = compiled(framework, lambda arguments, others: results(model(arguments), others))
    found = step(model.arguments, tree_map(framework, others))
    assert_all_same(found, results(model.outputs(), others))


@pytest.mark.parametrize("name", params("jax", "torch-inductor"))
@pytest.mark.parametrize("dtype", heads.DTYPES)
def test_each_route_gets_the_rounded_outputs(name, dtype):
    framework, rng = Library(name), np.random.default_rng(0)
    hidden, scale = (framework(rng.random(64).astype(heads.DTYPES[dtype])) for _ in range(2))
    outputs = hidden * scale
    suite = M.Collection(
        {
            "direct": M.MAE(),
            "key": M.MAE().on(pred="product"),
            "argument": M.MAE().on(pred=lambda pred, target: abs(pred - target) + target),
            "result": M.MAE().on(pred=lambda hidden, scale: hidden * scale),
            "mask": M.Sum().on(values="target", mask=lambda pred, target: pred == target),
            "weights": M.Sum().on(values="target", weights="pred"),
            "loss": M.Loss(keys=("product",)),
        }
    )

    def step(state, hidden, scale, target):
        pred = hidden * scale
        extras = {"hidden": hidden, "scale": scale, "loss": {"product": pred}, "product": pred}
        return suite.update(state, pred, target, **extras)

    found = suite.compute(compiled(framework, step)(suite.init(outputs), hidden, scale, outputs))
    assert [found[route] for route in ("direct", "key", "argument", "result")] == [0] * 4
    exact = to_numpy(outputs).astype(np.float64)
    sums = [found[route] for route in ("mask", "weights", "loss/product")]
    np.testing.assert_allclose(sums, [exact.sum(), exact @ exact, exact.mean()], rtol=1e-6)
