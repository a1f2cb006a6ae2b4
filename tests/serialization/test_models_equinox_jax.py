"""`capture_init` on Equinox models, and the error messages for Linen."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

from tests.serialization.helpers import python, run
from xutils.serialization import (
    capture_init,
    deserialize_model,
    load,
    load_model,
    load_weights,
    save,
    save_model,
    serialize_model,
    swap_state,
)

eqx = pytest.importorskip("equinox")

X = np.linspace(-1, 1, 12, dtype="f4").reshape(4, 3)
KEY = jax.random.key(0)


class Net(eqx.Module):
    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    last: object

    @capture_init
    def __init__(self, width, rate=0.1, activation="relu", *, key):
        self.mlp = eqx.nn.MLP(3, 2, width, 1, getattr(jax.nn, activation), key=key)
        self.dropout = eqx.nn.Dropout(rate)
        self.last = lambda x: 2 * x

    def __call__(self, x):
        return self.last(self.dropout(self.mlp(x), key=KEY))


class Wide(Net):
    @capture_init
    def __init__(self, half, key):
        super().__init__(2 * half, key=key)


class Normed(eqx.Module):
    norm: eqx.nn.BatchNorm
    offset: jax.Array
    total: float = eqx.field(static=True)

    @capture_init
    def __init__(self, offset):
        self.norm = eqx.nn.BatchNorm(3, "batch", mode="batch")
        self.offset, self.total = offset, float(jnp.sum(offset))

    def __call__(self, x, state):
        return self.norm(x + self.offset + self.total, state)


def through_a_file(model, path):
    save_model(path, model)
    return load_model(path)


def through_a_package(model, path):
    return deserialize_model(serialize_model(model))


WAYS = pytest.mark.parametrize("again", [through_a_file, through_a_package])


def assert_same(got, expected):
    np.testing.assert_array_equal(jax.vmap(got)(X), jax.vmap(expected)(X))
    assert jax.tree.structure(got) == jax.tree.structure(expected)


@eqx.filter_jit(donate="all")
def trained(model):
    gradients = eqx.filter_grad(lambda net: jax.vmap(net)(X).sum())(model)
    optimizer = optax.adam(0.1)
    state = optimizer.init(eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, optimizer.update(gradients, state)[0])


@WAYS
@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_trained_model_comes_back(again, make_key, path):
    model = trained(Net(4, activation="tanh", key=make_key(1)))
    model = eqx.tree_at(lambda net: net.dropout.p, model, 0.5)
    assert_same(again(model, path), model)
    assert_same(again(again(model, path), path), model)


@WAYS
@pytest.mark.parametrize(
    "make",
    [
        lambda: eqx.filter_jit(lambda key: Net(4, key=key))(KEY),
        lambda: eqx.filter_jit(lambda: Net(4, key=KEY))(),
        lambda: eqx.nn.inference_mode(Wide(3, KEY)),
        lambda: eqx.combine(*eqx.partition(Net(4, key=KEY), eqx.is_array)),
        lambda: copy.deepcopy(Net(4, key=KEY)),
        lambda: copy.deepcopy(Net(4, activation="tanh", key=KEY)),
        lambda: load_weights(eqx.filter_eval_shape(Net, 4, key=KEY), Net(4, key=KEY)).model,
    ],
)
def test_the_arguments_last(again, make, path):
    assert_same(again(model := make(), path), model)


def test_the_model_is_still_an_ordinary_tree():
    first = Net(4, key=KEY)
    second = Net(width=4, rate=0.1, key=jax.random.PRNGKey(1))
    arrays = [eqx.filter(model, eqx.is_array) for model in (first, second)]
    assert jax.tree.structure(jax.tree.map(jnp.add, *arrays)) == jax.tree.structure(arrays[0])
    np.testing.assert_allclose(eqx.filter_jit(first)(X[0]), first(X[0]), rtol=1e-6)
    assert "capture" not in repr(first)
    normed = pickle.loads(pickle.dumps(Normed(np.ones(3))))
    assert serialize_model(normed)["args"][0].tolist() == [1, 1, 1]


def test_jit_does_not_hand_one_model_the_arguments_of_another(path):
    step = jax.jit(lambda arrays: arrays)
    for activation in ("relu", "tanh"):
        arrays, rest = eqx.partition(Net(4, activation=activation, key=KEY), eqx.is_array)
        model = eqx.combine(step(arrays), rest)
        assert_same(through_a_file(model, path), model)


def test_an_override_wins_over_the_saved_leaf(path):
    save_model(path, model := eqx.nn.inference_mode(trained(Net(4, key=jax.random.key(1)))))
    loaded = load_model(path, rate=0.3)
    assert (loaded.dropout.p, loaded.dropout.inference) == (0.3, True)
    np.testing.assert_array_equal(loaded(X[0]), model(X[0]))
    assert load_model(path, activation="tanh").mlp.activation(-1.0) < 0


@WAYS
def test_a_model_with_its_state(again, path):
    def call(model, state):
        return jax.vmap(model, (0, None), (0, None), "batch")(X, state)

    model, state = eqx.nn.make_with_state(Normed)(offset := jnp.arange(3.0))
    model = jax.tree.map(lambda x: x + 1 if eqx.is_array(x) else x, model)
    offset.delete()  # as when it is donated
    model, state = eqx.nn.inference_mode(model), call(model, state)[1]
    np.testing.assert_array_equal(call(*again((model, state), path))[0], call(model, state)[0])
    with pytest.raises(ValueError, match=r"Pass the pair \(model, state\)"):
        again(model, path)


@pytest.mark.parametrize(
    ("where", "new", "cause"),
    [
        (lambda net: net.mlp.layers[1], lambda: eqx.nn.Linear(4, 7, key=KEY), "out_features = 7"),
        (lambda net: net.mlp.activation, lambda: jax.nn.gelu, "activation.*gelu.*relu"),
        (lambda net: net.last, lambda: lambda x: x, "last"),
        (lambda net: net.dropout, eqx.nn.Identity, "Identity.*Dropout"),
    ],
)
def test_surgery_that_the_file_would_lose_is_refused(where, new, cause, path):
    model = eqx.tree_at(where, Net(4, key=KEY), new())
    with pytest.raises(ValueError, match=rf"{cause}.*save\(path, model\)"):
        save_model(path, model)
    assert not path.exists()


def test_another_process_builds_it(path):
    save_model(path, model := trained(Net(4, key=jax.random.key(1))))
    code = f"""
        import sys
        from {__name__} import X, load_model
        print(load_model(sys.argv[1])(X[0]).tolist())
    """
    assert run(python(code, path)).stdout.strip() == str(model(X[0]).tolist())


def test_what_cannot_work_says_what_to_use(path):
    module = linen.Dense(2)
    variables, layer = module.init(KEY, X), eqx.nn.Linear(3, 2, key=KEY)
    for model in (variables, module, module.bind(variables)):
        with pytest.raises(TypeError, match=r"save\(path, variables\) and load\(path, like="):
            save_model(path, model)
    with pytest.raises(TypeError, match=r"capture_init.*save\(path, model\)"):
        save_model(path, layer)
    for model in (variables, layer):
        with pytest.raises(TypeError, match=r"best\(x\) or module.apply"), swap_state(model, model):
            pass
        save(path, model)
        assert eqx.tree_equal(load(path, like=model), model)
