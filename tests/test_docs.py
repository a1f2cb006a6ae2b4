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
from xutils.training import RunFolder

README, DOCS = ROOT / "README.md", ROOT / "docs"
# The site's build writes `generated`, and puts the README in the place of `index.md`.
MANUAL = sorted({*DOCS.glob("*.md"), *DOCS.glob("metrics/*.md")} - {DOCS / "index.md"})
PAGES = [README, *MANUAL, *sorted(DOCS.glob("contributing/*.md"))]
RECIPES = DOCS / "resuming.md"  # separate programs, which seeding/test_recipes.py runs
TUTORIALS = {"torch": DOCS / "tutorial-torch.md", "jax": DOCS / "tutorial-flax.md"}
TESTED_APART = {README, RECIPES, *TUTORIALS.values()}
FAMILIES = sorted(path.parent.name for path in ROOT.glob("xutils/metrics/[a-z]*/__init__.py"))
FAMILIES.remove("kinds")
MODULES = [module.name for module in pkgutil.walk_packages(xutils.__path__, "xutils.")]


def name_of(page):
    return str(page.relative_to(ROOT))


def code_of(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def outputs_shown_on(page):
    """The blocks of text that directly follow a block of Python."""
    pattern = r"^```python\n(?:(?!```).*\n)*```\n\n```text\n((?:(?!```).*\n)*)```"
    return re.findall(pattern, page.read_text(), re.MULTILINE)


def output_of(code, folder):
    # In a process of its own, since pages set seeds and switches, and register metrics.
    script = folder / "page.py"
    script.write_text(code)
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=environment(MPLBACKEND="agg"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.jax
@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page) and page not in TESTED_APART], ids=name_of
)
def test_the_code_of_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    printed = output_of("\n".join(code_of(page)), tmp_path)
    for shown in outputs_shown_on(page):
        assert shown in printed, printed


# Each of these runs in a session that has only that framework installed.
with_one_framework = pytest.mark.parametrize(
    "framework", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in TUTORIALS]
)


@with_one_framework
def test_the_readmes_example_prints_the_same_with_either_framework(framework, tmp_path):
    (example,) = code_of(README)
    assert [output_of(example, tmp_path)] == outputs_shown_on(README)


@with_one_framework
def test_a_tutorial_runs_and_prints_what_it_shows(framework, tmp_path):
    page = TUTORIALS[framework]
    printed = output_of("\n".join(code_of(page)), tmp_path)

    def without_numbers(text):  # training gives other digits on another CPU or version
        return re.sub(r"[\s-]+", " ", re.sub(r"\d+\.\d+", "#", text)).strip()

    assert without_numbers(printed) == without_numbers("".join(outputs_shown_on(page)))
    assert float(re.search(r"\| cnn +\| \*\*([\d.]+)", printed)[1]) > 95
    histories = {run.name: RunFolder(run).history() for run in (tmp_path / "runs").iterdir()}
    assert histories["interrupted"] == histories["cnn-0"]
    assert min(history[-1]["step"] for history in histories.values()) < 30, "none stopped early"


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


@pytest.mark.parametrize("family", FAMILIES)
def test_the_page_of_a_family_lists_the_metrics_of_its_folder(family):
    in_folder = vars(importlib.import_module(f"xutils.metrics.{family}"))
    ours = {cls.__name__ for cls in M.registered().values() if cls.__name__ in M.__all__}
    first_cells = re.findall(r"^\|[^|]*", (DOCS / f"metrics/{family}.md").read_text(), re.MULTILINE)
    assert ours & in_folder.keys() <= set(re.findall(r"`(\w+)[`(]", "".join(first_cells)))


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_nothing_tells_users_to_install_the_other_project_called_xutils():
    for path in [*PAGES, *ROOT.glob("xutils/**/*.py"), *ROOT.glob("examples/*.py")]:
        assert not re.search(r"xutils\[|pip install ['\"]?xutils(?![-_]ml)", path.read_text()), path


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 32_000


def test_the_readme_lists_every_page():
    table = README.read_text().partition("\n## Manual\n")[2]
    assert not [page for page in PAGES[1:] if f"]({name_of(page)})" not in table]


def test_the_readme_lists_every_extra():
    table = README.read_text().partition("| extra |")[2].partition("\n\n")[0]
    cells = "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"`(\w+)`", cells)) == project["optional-dependencies"].keys()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*install nox.*$", README.read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
