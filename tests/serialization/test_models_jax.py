import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState

from tests.serialization.helpers import assert_same, python, run
from xutils.serialization import (
    Checkpointer,
    CheckpointError,
    capture_init,
    copy_state,
    deserialize_model,
    load,
    load_model,
    save,
    save_model,
    serialize_model,
    swap_state,
)

X = np.linspace(-1, 1, 12, dtype="f4").reshape(4, 3)


class Net(nnx.Module):
    @capture_init
    def __init__(self, widths, rngs, dtype=jnp.float32, offset=None):
        self.layers = nnx.List([nnx.Linear(w, w, param_dtype=dtype, rngs=rngs) for w in widths])
        self.layers[-1].kernel = self.layers[0].kernel
        self.norm = nnx.BatchNorm(widths[0], rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.offset = jnp.zeros(widths[0]) if offset is None else offset

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.dropout(self.norm(x)) + self.offset


def used(seed=1, **options):
    model = Net([3, 3], nnx.Rngs(params=seed, dropout=seed + 10), **options)
    model(X)
    return model


def bits(tree):
    """What JAX and Flax themselves see in a tree or module."""
    leaves = jax.tree.leaves(tree)
    is_key = [jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key) for x in leaves]
    return [
        np.array(jax.random.key_data(x) if k else x) for x, k in zip(leaves, is_key, strict=True)
    ]


@pytest.mark.parametrize("options", [{}, {"dtype": jnp.bfloat16, "offset": jnp.ones(3)}])
def test_a_model_is_rebuilt_with_its_statistics_and_streams(path, options):
    model = used(**options)
    save_model(path, model)
    twins = [load_model(path), load_model(path, Net, rngs=nnx.Rngs(5))]
    twins.append(deserialize_model(serialize_model(model)))
    state, output = bits(model), bits(model(X))
    for twin in twins:
        assert_same(bits(twin), state)
        assert_same(bits(twin(X)), output)
        assert twin.layers[0].kernel is twin.layers[1].kernel
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(twin))


def test_captured_arguments_survive_transforms_and_cause_no_recompiling(path):
    traces = []

    @nnx.jit
    def call(model):
        traces.append(1)
        return model(X)

    first = used(1, offset=jnp.ones(3))
    save_model(path, nnx.merge(*nnx.split(first)))
    for model in (first, used(2, offset=jnp.zeros(3)), load_model(path), nnx.clone(first)):
        call(model)
    assert len(traces) == 1
    assert len({hash(nnx.graphdef(used(seed))) for seed in (1, 2)}) == 1
    assert used()._init_args_kwargs != used(dtype=jnp.float16)._init_args_kwargs


def test_an_abstract_model_or_tree_is_a_template(path):
    def build(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(3, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    model, abstract = build(1), nnx.eval_shape(lambda: build(0))
    save(path, model)
    assert_same(bits(load(path, like=nnx.state(abstract))), bits(model))
    assert_same(bits(load(path, like=abstract)), bits(model))


def test_bare_arrays_and_odd_variables_in_a_module(path):
    class Odd(nnx.Module):
        def __init__(self, n):
            self.first = self.second = jnp.full(2, n)
            self.tables = nnx.data((jnp.full(1, n), {"host": np.full(1, n)}))
            self.listed = nnx.List([jnp.full(1, n), nnx.data(optax.TraceState(self.first))])
            self.count, self.absent = nnx.Variable(n), nnx.Param(None)
            self.group = nnx.Param({"w": jnp.full(1, n)})

    saved = Odd(1)
    saved.second += 5
    save(path, saved)
    assert_same(bits(load(path, like=Odd(2))), bits(saved))


def test_a_state_is_a_template_that_leaves_its_model_alone(path):
    saved, model = used(1), used(2)
    before = bits(model)
    save(path, nnx.state(saved))
    state = load(path, like=nnx.state(model))
    assert_same(bits(model), before)
    assert_same(bits(nnx.merge(nnx.graphdef(model), state)), bits(saved))


@pytest.mark.parametrize("source", [lambda model: model, nnx.state])
def test_a_copy_outlives_donation_and_swaps_in(source):
    model = used()
    best, best_bits = copy_state(source(model)), bits(model)
    for leaf in jax.tree.leaves(model):
        leaf.delete()
    model = used(2)
    before = bits(model)
    with pytest.raises(KeyError), swap_state(model, best):
        assert_same(bits(model), best_bits)
        model(X)
        raise KeyError
    assert_same(bits(model), before)


def test_a_mismatch_leaves_the_model_untouched(path):
    save(path, Net([3, 3, 3], nnx.Rngs(0), offset=jnp.ones(1)))
    model = used()
    before = bits(model)
    with pytest.raises(CheckpointError, match=r"(?s)extra: layers/2.*misshapen: offset"):
        load(path, like=model)
    assert_same(bits(model), before)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_typed_keys(path, impl):
    keys = jax.random.split(jax.random.key(7, impl=impl), 3)
    save(path, [keys, keys[0]])
    for like in (None, "jax", [keys, keys[1]]):
        many, one = load(path, like=like)
        assert (many.dtype, one.shape) == (keys.dtype, ())
        assert (many == keys).all() and one == keys[0]
    assert_same(load(path, like="numpy"), bits([keys, keys[0]]))
    other = jax.random.split(jax.random.key(7, impl="unsafe_rbg"), 3)
    with pytest.raises(CheckpointError, match=f"saved as {impl}"):
        load(path, like=[other, other[0]])


def test_weak_types_stay_weak(path):
    tree = [jnp.asarray(0.1), jnp.full(2, 3), jnp.float32(0.1)]
    save(path, tree)
    loaded = load(path, like="jax")
    assert [array.weak_type for array in loaded] == [True, True, False]
    assert_same(bits(loaded), bits(tree))


def test_an_nnx_optimizer_and_rngs_go_on_bit_for_bit(tmp_path):
    def start(seed):
        model = used(seed)
        optimizer = nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)
        return {"model": model, "optimizer": optimizer, "rngs": nnx.Rngs(seed)}

    @nnx.jit
    def train(model, optimizer, rngs):
        x = rngs.normal((4, 3))
        optimizer.update(model, nnx.grad(lambda model: (model(x) ** 2).sum())(model))

    first, second, checkpoints = start(1), start(2), Checkpointer(tmp_path)
    train(**first)
    checkpoints.save(1, first)
    checkpoints.restore(dict(second))
    train(**first)
    train(**second)
    assert_same(bits(second), bits(first))


def test_linen_variables_and_optax_states_go_on_bit_for_bit(tmp_path):
    init = linen.with_partitioning(linen.initializers.normal(), (None, "model"))
    module = linen.Dense(2, kernel_init=init)
    decay = optax.masked(optax.add_decayed_weights(0.1), {"kernel": True, "bias": False})
    rule = optax.chain(optax.clip(1.0), decay, optax.inject_hyperparams(optax.adam)(0.1))

    def start(seed):
        variables = module.init(jax.random.key(seed), X)
        params = linen.unbox(variables)["params"]
        state = TrainState.create(apply_fn=module.apply, params=params, tx=rule)
        return {"state": state, "frozen": linen.FrozenDict(variables), "bare": rule.init(params)}

    @jax.jit(donate_argnums=0)
    def train(state):
        grads = jax.grad(lambda params: module.apply({"params": params}, X).sum())(state.params)
        return state.apply_gradients(grads=grads)

    first, second, checkpoints = start(1), start(2), Checkpointer(tmp_path)
    first["state"] = train(jax.tree.map(jnp.copy, first["state"]).replace(step=0))
    checkpoints.save(1, first)
    checkpoints.restore(second)
    assert jax.tree.structure(second) == jax.tree.structure(first)
    assert_same(bits(second), bits(first))
    assert_same(bits(train(second["state"])), bits(train(first["state"])))


def test_arrays_return_to_the_templates_devices_and_saving_leaves_no_host_copy(path):
    code = """
        import sys, tracemalloc, jax, numpy as np
        from xutils.serialization import load, save
        mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
        rows = jax.NamedSharding(mesh, jax.P("x"))
        values = np.arange(2.0**20, dtype="f4")
        tree = [jax.device_put(values, rows), jax.device_put(values[:4], jax.devices()[1])]
        tree.append(jax.device_put(jax.random.split(jax.random.key(0)), rows))
        save(sys.argv[1], tree[1:])
        tracemalloc.start()
        save(sys.argv[1], tree)
        assert tracemalloc.get_traced_memory()[0] < values.nbytes / 2
        for old, new in zip(tree, load(sys.argv[1], like=tree), strict=True):
            assert old.sharding == new.sharding and (old == new).all()
    """
    run(python(code, path), JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_an_immutable_model_is_replaced_and_never_overwritten(tmp_path):
    eqx = pytest.importorskip("equinox")
    template, *saved = (eqx.nn.Linear(2, 2, key=jax.random.key(seed)) for seed in range(3))
    before, checkpoints, restored = template.weight, Checkpointer(tmp_path), []
    for step, model in enumerate(saved):
        checkpoints.save(step, {"m": model})
    for step in range(2):
        checkpoints.restore(parts := {"m": template}, step)
        restored.append(parts["m"])
    assert eqx.tree_equal(restored, saved)
    assert template.weight is before
