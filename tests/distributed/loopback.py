"""Binds the frameworks' sockets to the loopback interface. By default they listen on all.

`python -m tests.distributed.loopback PROGRAM ...` runs a script or a module with that binding.
"""

import contextlib
import functools
import os
import runpy
import socket
import sys
from pathlib import Path

HOST = "127.0.0.1"
INTERFACE = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
_stores = []


def variables(backend, port):
    """The environment of a job whose launcher has `port`."""
    return {
        "TEST_BACKEND": backend,
        "MASTER_ADDR": HOST,
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": INTERFACE,
        "JAX_COORDINATOR_BIND_ADDRESS": f"{HOST}:{port + 1}",
    }


def free_port():
    """A free port, with a free one after it."""
    while True:
        with socket.create_server((HOST, 0)) as first, contextlib.suppress(OSError, OverflowError):
            port = first.getsockname()[1]
            socket.create_server((HOST, port + 1)).close()
            return port


def listening():
    """The addresses that this process listens on, as Linux shows them; None on other systems."""
    if sys.platform != "linux":
        return None
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(str(descriptor.readlink()))
    tables = [path.read_text() for path in Path("/proc/self/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    found = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    return {socket.inet_ntoa(bytes.fromhex(entry.partition(":")[0][-8:])[::-1]) for entry in found}


def _open_store():
    """torch shares a store that is already open on its port, instead of opening its own."""
    from torch.distributed import TCPStore

    port = int(os.environ["MASTER_PORT"])
    listener = socket.create_server((HOST, port)).detach()
    options = {"multi_tenant": True, "wait_for_workers": False, "master_listen_fd": listener}
    # In torch 2.7, libuv's server takes no socket of ours.
    _stores.append(TCPStore(HOST, port, is_master=True, use_libuv=False, **options))


def _confine_gloo_of_jax():
    from jax._src.lib import _jax

    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(make, hostname=HOST)


if __name__ == "__main__":
    _, program, *_ = sys.argv
    del sys.argv[0]
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if program == "torch.distributed.run":
        _open_store()
    elif os.environ["TEST_BACKEND"] == "jax":
        _confine_gloo_of_jax()
    elif os.environ["RANK"] == "0" and not under_torchrun:
        _open_store()
    if program.endswith(".py"):
        runpy.run_path(program, run_name="__main__")
    else:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
