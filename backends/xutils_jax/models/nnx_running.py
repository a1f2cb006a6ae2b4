"""Running an NNX module with some of its layers tapped."""

from collections.abc import Collection
from typing import Any

from flax import nnx

from xutils.backend import Call, Tap
from xutils_jax.models.nnx_weights import modules_by_path
from xutils_jax.models.running import JaxRunner, tap_modules


class NNXRunner(JaxRunner):
    def __init__(self, model: nnx.Module) -> None:
        self._model = model

    def output(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        model = nnx.merge(*nnx.split(self._model), copy=True)  # the copy shares the arrays
        model.eval()
        tap_modules(modules_by_path(model), paths)
        return model(*call.args, **call.kwargs)
