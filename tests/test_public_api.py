"""The public names and signatures, which every release must keep.

After adding to them, run `python -m tests.test_public_api` to rewrite the list. A line of it that
changes or goes, other than by a new optional argument, breaks users' programs.
"""

import inspect
import subprocess
import sys

import pytest

import xutils
from tests.libraries import ROOT, environment

PINNED = ROOT / "tests/public_api.txt"
FRAMEWORKS = [
    *("torch", "jax", "flax", "optax", "orbax"),
    *("lightning", "transformers", "matplotlib", "tensorboardX"),
]


def signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a subclass of a builtin
        return ""
    plain = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return str(inspect.Signature(plain))


def members(name, cls):
    """What the class adds to those of its ancestors that are listed by themselves."""
    is_metric = issubclass(cls, xutils.metrics.Metric) and cls is not xutils.metrics.Metric
    if is_metric or issubclass(cls, xutils.metrics.kinds.Kind):
        return
    for member, value in inspect.getmembers(cls):
        code = value.fget if isinstance(value, property) else value
        if not member.startswith("_") and str(getattr(code, "__module__", "")).startswith("xutils"):
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def describe(module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from describe(value)
        else:
            is_made_by_users = callable(value) and value is not xutils.metrics.Batch
            yield f"{path}{signature(value) if is_made_by_users else ''}"
        if inspect.isclass(value):
            yield from members(path, value)


def test_the_public_api_is_as_pinned():
    assert list(describe(xutils)) == PINNED.read_text().splitlines()


def test_importing_everything_imports_no_framework(backend):
    code = (
        "import sys, xutils; [getattr(xutils, name) for name in xutils.__all__];"
        f"assert not set(sys.modules) & {set(FRAMEWORKS)}"
    )
    assert subprocess.run([sys.executable, "-c", code], env=environment()).returncode == 0


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.jax
def test_a_users_script_passes_mypy_with_useful_types(tmp_path):
    script = ROOT / "tests/typed_script.py"
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
        script,
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(MYPYPATH=str(ROOT)), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


if __name__ == "__main__":
    PINNED.write_text("\n".join(describe(xutils)) + "\n")
