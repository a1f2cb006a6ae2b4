"""What the fixtures are made of: built the same way by the writer and by the tests."""

from pathlib import Path

import numpy as np

import xutils as xu
from xutils import metrics as M

FOLDER = Path(__file__).with_name("65c0e29")
INPUTS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
SCORES = np.float32([[3, 2, 1], [3, 2, 1], [1, 2, 3], [1, 3, 2]])
LABELS = np.array([0, 1, 2, 1])


def as_in_version_1(fields):
    """By metric, the fields that both versions of a state have."""
    return {
        name: {k: x for k, x in own.items() if not _is_of_one_version(k, x)}
        for name, own in fields.items()
    }


def _is_of_one_version(name, field):
    if name.partition("/")[0] in ("id", "ids"):
        return not np.any(field["weight"])
    return name.startswith("votes_") or name in ("sums_to_one", "bad_regions", "bad_indices_sizes")


def counted(target):
    return target != 2


def suite():
    """What the table of metrics lacks: sources, keys found in the data, and counted faults."""
    return {
        "acc": M.Accuracy((1, 2)).on(mask=counted),
        "ap": M.AveragePrecision(3, from_logits=False),
        "loss": M.Loss(),
        "by_group": M.Grouped(M.Interval(M.Accuracy(), 0.9), 2),
        "max": M.Max().on(values="pred"),
    }


def feed(evaluator):
    evaluator.update(SCORES, LABELS, loss={"ce": 0.5, "kl": 2.0}, group=[0, 1, 0, 1])
    return evaluator


# Each gives the parts of a run, and a function of those parts that gives the model's outputs.


def numpy_run(seed):
    rng = np.random.default_rng(seed)
    parts = {"weights": {"kernel": rng.normal(size=(3, 2))}, "rng": rng}
    return parts, lambda: INPUTS @ parts["weights"]["kernel"] + parts["rng"].random()


def torch_run(seed):
    import torch

    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        (model.train()(torch.tensor(INPUTS)) ** 3).sum().backward()
        optimizer.step()
        return model.eval()(torch.tensor(INPUTS)).detach().numpy()

    step()
    return {"model": model, "optimizer": optimizer}, step


def nnx_run(seed):
    import optax
    from flax import nnx

    model = nnx.Linear(3, 2, rngs=nnx.Rngs(seed))
    optimizer, rngs = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param), nnx.Rngs(seed)

    def step():
        optimizer.update(model, nnx.grad(lambda model: (model(INPUTS) ** 2).sum())(model))
        return np.asarray(model(INPUTS) + rngs.normal(()))

    step()
    return {"model": model, "optimizer": optimizer, "rngs": rngs}, step


def linen_run(seed):
    import jax
    import optax
    from flax import linen
    from flax.training.train_state import TrainState

    model = linen.Dense(2)
    params = model.init(jax.random.key(seed), INPUTS)["params"]
    parts = {"state": TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.1))}
    return parts, lambda: np.asarray(model.apply({"params": parts["state"].params}, INPUTS))


def equinox_run(seed):
    import equinox as eqx
    import jax

    parts = {"model": eqx.nn.Linear(3, 2, key=jax.random.key(seed))}
    return parts, lambda: np.asarray(jax.vmap(parts["model"])(INPUTS))


RUNS = {
    "numpy": numpy_run,
    "torch": torch_run,
    "nnx": nnx_run,
    "linen": linen_run,
    "equinox": equinox_run,
}


def run_of(library, seed):
    parts, outputs = RUNS[library](seed)
    parts |= {"counter": xu.training.StepCounter(), "evaluator": xu.Evaluator(suite())}
    return parts, outputs
