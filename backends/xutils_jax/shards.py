"""Arrays that are sharded across processes, through Orbax."""

import glob
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
import numpy as np

from xutils.backend import Array, ArraySpec, Shards
from xutils_jax.collectives import COLLECTIVES
from xutils_jax.orbax_files import orbax, restore_alone
from xutils_jax.storage import without_key_type


class JaxShards(Shards):
    def is_split(self, array: Array) -> bool:
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            return False
        return not (array.is_fully_addressable or array.is_fully_replicated)

    def check(self, arrays: Mapping[str, Array]) -> None:
        orbax()
        for name, array in arrays.items():
            if len(COLLECTIVES.ranks_of(array)) < jax.process_count():
                raise ValueError(f"{name} is sharded over only some processes: use a mesh of all")

    def save(self, folder: Path, arrays: Mapping[str, Array]) -> None:
        ocp = orbax()
        tree = {_key(name): without_key_type(array) for name, array in arrays.items()}
        # Orbax finds its OCDBT files with a glob that includes the whole path. Under a folder such
        # as lr[0.1] it finds none, yet reports success.
        is_literal = glob.escape(str(folder)) == str(folder)
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=is_literal)
        with closing(ocp.Checkpointer(handler)) as checkpointer:
            checkpointer.save(folder, args=ocp.args.PyTreeSave(tree))

    def load(self, folder: Path, wanted: Mapping[str, tuple[ArraySpec, Array]]) -> dict[str, Array]:
        ocp = orbax()

        def restore_args_for(spec: ArraySpec, like: Array) -> Any:
            sharding = getattr(like, "sharding", None)
            is_concrete = isinstance(getattr(sharding, "mesh", None), jax.sharding.Mesh)
            if is_concrete and like.shape == spec.shape[: len(like.shape)]:
                return ocp.ArrayRestoreArgs(sharding=sharding, global_shape=spec.shape)
            return ocp.RestoreArgs(restore_type=np.ndarray)

        args = {_key(name): restore_args_for(*request) for name, request in wanted.items()}
        restore = ocp.args.PyTreeRestore(dict.fromkeys(args, 0), args, partial_restore=True)
        tree = restore_alone(folder, restore)
        return {name: tree[_key(name)] for name in wanted}


def _key(name: str) -> str:
    return quote(name, safe="@")  # Orbax makes paths of its keys


SHARDS = JaxShards()
