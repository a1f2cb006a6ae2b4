"""NNX, Linen and Equinox models, from the files that Flax and Orbax write."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx, serialization
from flax.training.train_state import TrainState

from tests.serialization.helpers import python, run
from xutils.serialization import CheckpointError, load_weights, save

X = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)


class Net(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.blocks = nnx.List([nnx.Linear(4, 4, rngs=rngs) for _ in range(2)])
        self.norm = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.blocks[1](self.blocks[0](x)))


class LinenNet(linen.Module):
    def setup(self):
        boxed = linen.with_partitioning(linen.initializers.normal(1), (None, None))
        self.blocks = [linen.Dense(4, kernel_init=boxed), linen.Dense(4)]
        self.norm = linen.BatchNorm(use_running_average=True)

    def __call__(self, x):
        return self.norm(self.blocks[1](self.blocks[0](x)))


@pytest.fixture(scope="module")
def variables():
    fresh = linen.unbox(LinenNet().init(jax.random.key(1), X))
    return jax.tree.map(lambda array: array + 0.5, fresh)


def assert_computes_as(model, variables):
    np.testing.assert_allclose(model(X), LinenNet().apply(variables, X), atol=1e-5)


def train_state(variables):
    class WithStatistics(TrainState):
        batch_stats: dict

    return WithStatistics.create(apply_fn=None, tx=optax.adam(0.1), **variables)


@pytest.mark.parametrize("chunk", [None, 16])
@pytest.mark.parametrize("wrap", [dict, train_state])
def test_msgpack(variables, tmp_path, wrap, chunk, monkeypatch):
    if chunk:
        monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", chunk)
    (path := tmp_path / "flax_model.msgpack").write_bytes(serialization.to_bytes(wrap(variables)))
    assert_computes_as(load_weights(Net(), tmp_path).model, variables)
    whole = path.read_bytes()
    for content in (whole[:-3], whole[:100], whole + b"\0"):
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match="cannot load"):
            load_weights(Net(), path)


@pytest.mark.parametrize("size", [0, 1, 2, 100, 40_000])
def test_msgpack_of_any_size(tmp_path, size):
    values = np.arange(size).astype(jnp.bfloat16)
    tree = {"w": values, "note": "x" * 300, "step": np.int32(3), "list": [1.5]}
    (path := tmp_path / "packed").write_bytes(serialization.msgpack_serialize(tree))
    np.testing.assert_equal(
        load_weights({"w": np.zeros(size)}, path).model["w"], values.astype(float)
    )


def test_orbax(variables, tmp_path, monkeypatch):
    ocp = pytest.importorskip("orbax.checkpoint")
    monkeypatch.setattr("xutils_jax.orbax_files._MIN_BATCH_BYTES", 1)
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        manager.save(3, args=ocp.args.StandardSave(train_state(variables)))
    model = load_weights(Net(), tmp_path / "run/3").model
    assert_computes_as(model, variables)
    with pytest.raises(CheckpointError, match=r"name one of .* 3"):
        load_weights(Net(), tmp_path / "run")
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "nnx", nnx.state(model))
    assert_computes_as(load_weights(Net(1), tmp_path / "nnx").model, variables)


def test_linen_gets_new_variables_with_their_boxes(variables, tmp_path):
    save(tmp_path / "nnx", load_weights(Net(), variables).model)
    for old in (
        LinenNet().init(jax.random.key(0), X),
        jax.eval_shape(LinenNet().init, jax.random.key(0), X),
    ):
        new = load_weights(LinenNet(), tmp_path / "nnx", variables=old).model
        assert jax.tree.structure(new) == jax.tree.structure(old)
        assert_computes_as(LinenNet().bind(new), variables)
    with pytest.raises(ValueError, match="pass variables="):
        load_weights(LinenNet(), variables)


def test_a_train_state_keeps_its_optimizer(variables):
    old = train_state(jax.tree.map(jnp.zeros_like, variables))
    new = load_weights(old, variables).model
    assert_computes_as(
        LinenNet().bind({"params": new.params, "batch_stats": new.batch_stats}), variables
    )
    assert new.opt_state[0].mu["norm"]["scale"] is old.opt_state[0].mu["norm"]["scale"]


def test_an_abstract_nnx_model_is_filled_and_random_streams_are_left(variables):
    assert_computes_as(load_weights(nnx.eval_shape(Net), variables).model, variables)
    model, key = Net(0), Net(0).drop.rngs.key[...]
    assert load_weights(model, Net(1)).model is model
    assert model.drop.rngs.key[...] == key


def test_a_shared_layer_is_filled_by_any_of_its_names():
    layer = nnx.Linear(4, 2, use_bias=False, rngs=nnx.Rngs(0))
    load_weights(nnx.Dict(a=layer, b=layer), {"b.weight": X})
    np.testing.assert_array_equal(layer.kernel[...], X.T)


def test_equinox_is_rebuilt_and_its_shared_weights_stay_shared():
    eqx = pytest.importorskip("equinox")
    key = jax.random.key(0)
    layers = eqx.nn.Embedding(2, 4, key=key), eqx.nn.Linear(4, 2, use_bias=False, key=key)
    old = eqx.nn.Shared(layers, lambda pair: pair[1].weight, lambda pair: pair[0].weight)
    new = load_weights(old, {"0.embedding": X}).model
    np.testing.assert_array_equal(new()[1].weight, X)
    assert old()[1].weight is layers[0].weight


def test_arrays_outside_variables_are_weights_too():
    def features(table):
        model = Net()
        model.table = jnp.asarray(table)
        return model

    np.testing.assert_array_equal(load_weights(features(0 * X), features(X)).model.table, X)


def test_linen_names_with_slashes():
    module = linen.WeightNorm(linen.Dense(4))
    old, source = (module.init(jax.random.key(seed), X) for seed in range(2))
    source = jax.tree.map(lambda array: array + 1, source)
    new = load_weights(module, source, variables=old).model
    np.testing.assert_array_equal(module.apply(new, X), module.apply(source, X))


def test_all_of_equinoxs_state_is_copied(tmp_path):
    eqx = pytest.importorskip("equinox")

    def make(key):
        return eqx.nn.SpectralNorm(eqx.nn.Linear(4, 4, key=key), "weight", key=key)

    old, source = (eqx.nn.make_with_state(make)(jax.random.key(seed)) for seed in range(2))
    assert eqx.tree_equal(load_weights(old, source).model, source)
    save(tmp_path / "run", dict(zip(("model", "state"), source, strict=True)))
    loaded = load_weights(old, tmp_path / "run", {"model": "0", "state": "1"})
    assert eqx.tree_equal(loaded.model, source)


def test_sharding_and_dtype_are_kept():
    code = """
        import jax, numpy as np
        from flax import nnx
        from xutils.serialization import load_weights

        model = nnx.Linear(4, 4, use_bias=False, param_dtype="bfloat16", rngs=nnx.Rngs(0))
        mesh = jax.sharding.Mesh(jax.devices("cpu"), ("x",))
        sharding = jax.NamedSharding(mesh, jax.P(None, "x"))
        model.kernel.set_raw_value(jax.device_put(model.kernel[...], sharding))
        weight = np.arange(16.0).reshape(4, 4)
        new = load_weights(model, {"weight": weight}).model.kernel.get_raw_value()
        print(new.sharding == sharding, new.dtype, new.tolist() == weight.T.tolist())
    """
    assert run(python(code), JAX_NUM_CPU_DEVICES="2").stdout.split() == ["True", "bfloat16", "True"]
