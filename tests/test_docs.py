"""The code in the manual and in the docstrings runs, and the manual agrees with the code."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib

import pytest

import xutils
from tests.libraries import ROOT, environment
from xutils import metrics as M

README = ROOT / "README.md"
PAGES = [README, *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs/index.md"})]
RECIPES = ROOT / "docs/resuming.md"  # separate programs, which seeding/test_recipes.py runs
SHOW_THEIR_OUTPUT = [README, ROOT / "docs/reports.md"]
MODULES = [module.name for module in pkgutil.walk_packages(xutils.__path__, "xutils.")]


def code_of(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.jax
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page != RECIPES],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs(page, tmp_path):
    # In a process of its own, since pages set seeds and switches, and register metrics.
    script = tmp_path / "page.py"
    script.write_text("\n".join(code_of(page)))
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=environment(MPLBACKEND="agg"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    if page in SHOW_THEIR_OUTPUT:
        assert done.stdout.rstrip() == "".join(code_of(page, "text")).rstrip()


def test_the_docstrings_examples_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    # doctest's own search would skip what a module defines but `publish` has given another path.
    # The examples of the perceptual metrics download VGG16, so a slow test of `help()` runs them.
    for module in [importlib.import_module(x) for x in MODULES if not x.endswith(".perceptual")]:
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.Constant) and ">>> " in str(node.value):
                place = module.__name__, module.__file__, node.lineno - 1
                runner.run(parser.get_doctest(node.value, dict(vars(module)), *place))
    assert runner.failures == 0 < runner.tries


def test_the_table_of_metrics_is_in_step_with_the_registry():
    rows = re.findall(
        r"^\| `(\w+)\(.*?` \| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE
    )
    ours = {
        name: cls for name, cls in M.registered().items() if cls.__module__.startswith("xutils.")
    }
    assert sorted(rows) == sorted((cls.__name__, name) for name, cls in ours.items())


def test_the_table_of_metrics_has_the_real_signatures():
    text = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(\w+)(\(.*?\))` \| `\w+` \|", text, re.MULTILINE)
    assert rows
    for name, written in rows:
        shown = inspect.signature(eval(f"lambda {written[1:-1]}: None")).parameters.values()
        real = [
            p.replace(annotation=p.empty)
            for p in inspect.signature(getattr(M, name)).parameters.values()
        ]
        needed = [p for p in real if p.kind != p.KEYWORD_ONLY or p.default is p.empty or p in shown]
        assert list(shown) == needed, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page == README or f"(docs/{page.name}) |" in README.read_text()


def test_the_readme_lists_every_extra():
    table = README.read_text().partition("| extra |")[2].partition("\n\n")[0]
    cells = "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"`(\w+)`", cells)) == project["optional-dependencies"].keys()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*install nox.*$", README.read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
