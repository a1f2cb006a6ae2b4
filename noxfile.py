"""The checks; `nox --list` describes them. Arguments after `--` go to pytest or the benchmarks."""

import os
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"
nox.options.error_on_missing_interpreters = False

PROJECT = nox.project.load_toml("pyproject.toml")
TEST_TOOLS = nox.project.dependency_groups(PROJECT, "test")
TORCH = "torch==2.13.0"
NEWEST_PYTHON = "3.13"
TEST_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # the workers already fill the cores
    "PYTHONDONTWRITEBYTECODE": None,  # or each process that a test starts compiles its framework
}

os.environ.setdefault("PIP_NO_COMPILE", "false")  # pip's spelling of --no-compile, which is quicker


def run_tests(session, marks, *arguments):
    options = ["-n", "auto", "--dist", "worksteal", "-q", "-m", marks, *arguments, *session.posargs]
    session.run("pytest", *options, env=TEST_ENVIRONMENT)


@nox.session
def lint(session):
    """ruff on everything, and strict mypy on the source."""
    session.install(TORCH, "-e", ".[all]", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session
def numpy(session):
    """What needs no framework, with none installed."""
    session.install("-e", ".[examples]", *TEST_TOOLS)
    run_tests(session, "not torch and not jax")


@nox.session
def torch(session):
    """The torch tests, without JAX."""
    session.install(TORCH, "-e", ".[torch,examples]", "pytorch-msssim", *TEST_TOOLS)
    run_tests(session, "torch and not jax")


@nox.session
def jax(session):
    """The JAX tests, without torch."""
    session.install("-e", ".[jax,orbax,examples]", "equinox", *TEST_TOOLS)
    run_tests(session, "jax and not torch")


@nox.session
def interop(session):
    """What needs both frameworks, the code in the docs included."""
    session.install(TORCH, "-e", ".[all]", "mypy", *TEST_TOOLS)
    run_tests(session, "torch and jax")


@nox.session(default=False)
@nox.parametrize("extra", ["", "torch", "jax"], ids=["bare", "torch", "jax"])
def wheel(session, extra):
    """The main job from a wheel, built from the sdist and installed away from the checkout."""
    script = Path("tests/installed.py").absolute()
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        (built,) = Path(folder).glob("*.whl")
        pinned = [TORCH] if extra == "torch" else []
        session.install(f"{built}[{extra}]" if extra else built, *pinned)
        with session.chdir(folder):
            session.run("python", "-I", script, extra or "numpy")


@nox.session(python=NEWEST_PYTHON, default=False)
def newest(session):
    """The newest Python, JAX, Flax and NumPy. Warnings are errors, as in every session."""
    session.install("--upgrade", "-e", ".[jax,orbax,examples]", "equinox", *TEST_TOOLS)
    run_tests(session, "not torch")


@nox.session(default=False)
def oldest(session):
    """Each dependency at its lower bound. The other sessions run the frameworks at theirs."""
    extras = PROJECT["project"]["optional-dependencies"]
    declared = (
        PROJECT["project"]["dependencies"]
        + extras["plot"]
        + extras["tensorboard"]
        + extras["examples"]
    )
    bounds = [requirement.replace(">=", "==") for requirement in declared if ">=" in requirement]
    session.install("-e", ".[examples]", *bounds, *TEST_TOOLS)
    run_tests(session, "not torch and not jax")


@nox.session(default=False)
def bench(session):
    """The speed ratios. Run it while nothing else runs."""
    session.install(TORCH, "-e", ".[all]", *nox.project.dependency_groups(PROJECT, "bench"))
    session.run("python", "-m", "benchmarks", *session.posargs)
    if not session.posargs:
        session.run("python", "-m", "benchmarks.storage")
        session.run("python", "-m", "benchmarks.memory")
