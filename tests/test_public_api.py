"""The public names and signatures, and the command's flags, which every release must keep.

After adding to them, run `python -m tests.test_public_api` to rewrite both lists. A line that
changes or goes, other than by a new optional argument, breaks users' programs.
"""

import inspect
import subprocess
import sys

import click
import pytest

import xutils
from tests.libraries import ROOT, environment
from xutils.cli._commands import xutils as command_line
from xutils.metrics import Metric, SampleMean, kinds

PINNED = ROOT / "tests/public_api.txt"
FLAGS = ROOT / "tests/command_flags.txt"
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
    if issubclass(cls, kinds.Kind):
        return
    base = {Metric: object, SampleMean: Metric}.get(cls, SampleMean)
    inherited = dir(base) if issubclass(cls, Metric) else ()
    for member, value in inspect.getmembers(cls):
        code = value.fget if isinstance(value, property) else value
        is_ours = str(getattr(code, "__module__", "")).startswith("xutils")
        is_tag = cls in (Metric, SampleMean) and isinstance(value, bool)
        if (is_ours or is_tag) and not member.startswith("_") and member not in inherited:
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


def flags(command, path):
    """A line for each command, each argument, each spelling of a flag, and each of its choices."""
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield from (f"{path} ARGUMENT_{position + 1}" for position in range(len(arguments)))
    for option in [each for each in command.params if each not in arguments]:
        values = [""] if option.is_flag else getattr(option.type, "choices", ["VALUE"])
        yield from (f"{path} {flag} {value}".strip() for flag in option.opts for value in values)
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from flags(subcommand, f"{path} {name}")


def test_the_public_api_is_as_pinned():
    assert list(describe(xutils)) == PINNED.read_text().splitlines()


def test_the_commands_flags_are_as_pinned():
    assert list(flags(command_line, "xutils")) == FLAGS.read_text().splitlines()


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


def write_lists(folder):
    (folder / PINNED.name).write_text("\n".join(describe(xutils)) + "\n")
    (folder / FLAGS.name).write_text("\n".join(flags(command_line, "xutils")) + "\n")


if __name__ == "__main__":
    write_lists(PINNED.parent)
