"""Fixtures that run a test on each backend, and the choice of tests for an environment.

A test that needs a framework carries its mark (`torch`, `jax`, or both) and imports it inside the
test, or sits in a file named `*_torch.py`, `*_jax.py` or `*_interop.py`, which marks it.
The quick sessions leave out what is marked `slow`.
"""

import contextlib
import gc
import importlib
import logging
import os
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from tests import s3
from tests.libraries import Library, params, share_an_mlir_context

FRAMEWORKS = {"torch", "jax"}
INSTALLED = {name for name in FRAMEWORKS if find_spec(name)}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where arrays live")
    parser.addoption("--unbuffered", action="store_true", help="measure each batch at its update")


def pytest_configure(config):
    # JAX reads these at import. Naming the platform makes a missing GPU an error.
    on_cpu = config.getoption("device") == "cpu"
    os.environ["JAX_PLATFORMS"] = "cpu" if on_cpu else "cuda,cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.set_threshold(100_000)  # at the default, collecting garbage takes a tenth of the time
    share_an_mlir_context()


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would also visit every test's."""
    gc.freeze()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call():
    """torch formats every graph that it traces if this logger has a handler, such as pytest's."""
    logging.getLogger("torch.__trace").handlers.clear()
    return (yield)


def needs_of(path):
    suffix = path.stem.rpartition("_")[2]
    return FRAMEWORKS if suffix == "interop" else FRAMEWORKS & {suffix}


def pytest_ignore_collect(collection_path):
    return True if needs_of(collection_path) - INSTALLED else None


def library_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("lib", parameters.get("backend"))


def needs_no_optimiser(item):
    """Jobs never optimise, and a sweep that JAX makes in both modes is optimised in 32 bits."""
    sweep = item.get_closest_marker("sweep")
    is_twin = sweep is not None and "jax" in sweep.args and library_of(item) == "jax-x64"
    return is_twin or "job_of" in item.fixturenames


def is_long_sweep(item):
    library, sweep = library_of(item), item.get_closest_marker("sweep")
    if sweep is None:
        return library == "jax-x64"  # which compiles all that JAX did once more
    is_chosen = not sweep.args or library in sweep.args
    return is_chosen and not item.callspec.params["row"].stands_for_its_kind


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in needs_of(item.path):
            item.add_marker(name)
        if is_long_sweep(item):
            item.add_marker("slow")
        if needs_no_optimiser(item):
            item.add_marker("unoptimised")
        for name in FRAMEWORKS - INSTALLED:
            if item.get_closest_marker(name):
                item.add_marker(pytest.mark.skip(reason=f"{name} is not installed"))


def library_fixture(*names):
    @pytest.fixture(params=params(*names))
    def fixture(request):
        with Library(request.param, request.config.getoption("device")).active() as library:
            yield library

    return fixture


lib = library_fixture("numpy", "strict", "torch", "jax", "jax-x64")  # every array library
backend = library_fixture("numpy", "torch", "jax")  # those that have a backend
framework = library_fixture("torch", "jax")  # those that compile and differentiate


@pytest.fixture
def unbuffered(monkeypatch):
    """Send small batches the way of large ones, and so on JAX through its own kernels."""
    monkeypatch.setattr("xutils.evaluation._executors.buffering_for", lambda *_: None)


@pytest.fixture(autouse=True)
def buffering_as_chosen(request):
    if request.config.getoption("unbuffered") and not request.node.get_closest_marker("buffered"):
        request.getfixturevalue("unbuffered")


@pytest.fixture(scope="session")
def data():
    """The folder of real inputs with known answers."""
    folder = os.environ.get("XUTILS_TEST_DATA")
    if not folder:
        pytest.skip("XUTILS_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    s3fs = (importlib.import_module if s3.IS_REQUIRED else pytest.importorskip)("s3fs")
    server = s3.Server(tmp_path_factory.mktemp("s3"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, s3.VARIABLES))
        stack.enter_context(mock.patch.object(s3fs.S3FileSystem, "retries", 1))  # fail at once
        stack.callback(server.kill)
        server.start()
        yield server


@pytest.fixture
def bucket(s3_server):
    """A new prefix on a real S3 server: its `url`, and the `options` that reach it."""
    return s3_server.bucket()
