"""The code of docs/resuming.md, killed and started again, ends as if it had never stopped."""

import json
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.libraries import ROOT, environment
from tests.serialization.helpers import assert_same
from tests.test_docs import RECIPES, code_of
from xutils.serialization import load

pytestmark = pytest.mark.slow

LOOP, DATALOADER, STATEFUL, GRAIN = code_of(RECIPES)
# An epoch has 6 steps, and every third is saved. Two kills in a row go back to step 3. The next
# come at an epoch's last step, in the middle of the second epoch, and just after its end.
KILLS = [4, 5, 6, 9, 13]
HARMLESS = [
    "This DataLoader will create",  # more workers than there are cores
    "'set_vital' is deprecated",  # torchdata calls it
    "Detected call of `lr_scheduler.step()` before",  # as the page explains
]


def edited(code, old, new):
    assert code.count(old) == 1, old
    return code.replace(old, new)


def needs(package):
    # Not importorskip: only the runs should pay for the import.
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")


def forking(*modules, **variables):
    # With -c there is no main module, which each spawned worker would import.
    server = (ROOT / "tests/seeding/forking.py").read_text()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = environment(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", **variables)
    variables["PYTHONWARNINGS"] += "".join(f",ignore:{start}" for start in HARMLESS)
    with subprocess.Popen([sys.executable, "-c", server, *modules], env=variables, **pipes) as host:

        def run(code, folder, kill_at=None):
            """The lines that the code prints, one for each step."""
            folder.mkdir(exist_ok=True)
            (folder / "recipe.py").write_text(code)
            print(json.dumps([str(folder), kill_at]), file=host.stdin, flush=True)
            status, lines = json.loads(host.stdout.readline())
            assert status == (-signal.SIGKILL if kill_at else 0), (folder / "errors").read_text()
            return lines

        yield run


@pytest.fixture(scope="module")
def run_torch():
    yield from forking("torch._dynamo", "xutils.serialization")  # optimizers import Dynamo


@pytest.fixture(scope="module")
def run_grain(tmp_path_factory):
    needs("grain")
    cache = {  # or compiling takes most of each run
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    yield from forking("grain", "flax.nnx", "optax", "xutils.serialization", **cache)


def last_weights(folder):
    (path,) = folder.glob("runs/*/step-*18/*.safetensors")
    saved = load(path, like="numpy")
    return saved["model"], saved["optimizer"]


def assert_resumes_exactly(run, code, folder, kills):
    steady = run(code, folder / "steady")
    assert len(steady) == 18
    saved = 0
    for kill_at in [*kills, None]:
        assert run(code, folder / "killed", kill_at) == steady[saved:kill_at]
        saved = (kill_at or 0) // 3 * 3
    assert_same(last_weights(folder / "killed"), last_weights(folder / "steady"))


def assert_goes_astray(run, code, folder):
    steady = run(code, folder / "steady")
    assert run(code, folder / "killed", 10) == steady[:10]
    resumed = run(code, folder / "killed")
    assert len(resumed) == len(steady[9:]) == 9 and resumed != steady[9:]
    with pytest.raises(AssertionError):
        assert_same(last_weights(folder / "killed"), last_weights(folder / "steady"))


def with_workers(code, count):
    return edited(code, "num_workers=2", f"num_workers={count}")


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
def test_dataloader(run_torch, tmp_path, workers):
    assert_resumes_exactly(run_torch, with_workers(LOOP + DATALOADER, workers), tmp_path, KILLS)


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader(run_torch, tmp_path, workers):
    needs("torchdata")
    assert_resumes_exactly(run_torch, with_workers(LOOP + STATEFUL, workers), tmp_path, KILLS)


@pytest.mark.torch
def test_the_second_torch_recipe_runs_after_the_first(run_torch, tmp_path):
    needs("torchdata")
    for recipe in (DATALOADER, STATEFUL):
        assert len(run_torch(with_workers(LOOP + recipe, 0), tmp_path)) == 18


@pytest.mark.jax
@pytest.mark.parametrize("workers", [0, 2])
def test_grain(run_grain, tmp_path, workers):
    assert_resumes_exactly(run_grain, with_workers(GRAIN, workers), tmp_path, [4, 6])


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
def test_seeding_each_epoch_and_skipping_to_the_step_is_not_enough(run_torch, tmp_path, workers):
    code = with_workers(LOOP + DATALOADER, workers)
    code = edited(code, '"batches": batches, ', "")
    code = edited(code, "range(batches.epoch, 3)", "range(step // 6, 3)")
    code = edited(
        code,
        "for x, y in batches:",
        "loader.sampler.generator = seeding.generator(0, epoch, like='torch')\n"
        "        for x, y in islice(loader, step % 6, None):",
    )
    assert_goes_astray(run_torch, "from itertools import islice\n" + code, tmp_path)


@pytest.mark.torch
def test_a_bare_stateful_dataloader_is_not_enough(run_torch, tmp_path):
    needs("torchdata")
    code = edited(LOOP + STATEFUL, "seeding.ResumableLoader(loader)", "loader")
    code = edited(code, "range(batches.epoch, 3)", "range(step // 6, 3)")
    assert_goes_astray(run_torch, code, tmp_path)


@pytest.mark.jax
def test_grain_needs_its_iterator_saved(run_grain, tmp_path):
    code = edited(with_workers(GRAIN, 0), ', "batches": batches', "")
    first = run_grain(code, tmp_path, 4)
    resumed = run_grain(code, tmp_path, 4)
    assert len(resumed) == 1 and resumed != first[3:]
