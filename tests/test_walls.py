"""The rules of the layout that `.importlinter` cannot state."""

import ast
import importlib

from tests.libraries import ROOT
from xutils import metrics as M

# Folders that only sort the modules of their parent package.
OPEN = ("xutils", "xutils._engine.kinds", "xutils.metrics._common")


def is_submodule(package, name):
    """A function that the package exports may have the name of its file."""
    has_file = ROOT.joinpath(*package.split("."), f"{name}.py").exists()
    return has_file and not callable(getattr(importlib.import_module(package), name, None))


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            for alias in node.names:
                if is_submodule(node.module, alias.name):
                    yield f"{node.module}.{alias.name}"


def breaches(importer, source):
    """The imported modules that lie inside a package that `importer` is not part of."""
    for module in imported_by(source):
        parts = module.split(".")
        packages = [".".join(parts[:end]) for end in range(1, len(parts))]
        walls = [name for name in packages if parts[0] == "xutils" and name not in OPEN]
        if not all(f"{importer}.".startswith(f"{name}.") for name in walls):
            yield f"{importer} imports {module}"


def test_no_module_reaches_into_another_package():
    found = []
    for root, pattern in ((ROOT, "xutils/**/*.py"), (ROOT / "backends", "**/*.py")):
        for path in root.glob(pattern):
            importer = ".".join(path.relative_to(root).with_suffix("").parts)
            found += breaches(importer, path.read_text(encoding="utf-8"))
    assert not found, "\n".join(found)


def test_each_form_of_import_is_seen():
    for source in (
        "import xutils._engine.plan",
        "from xutils._engine import plan",
        "def f():\n    from xutils._engine.plan import Plan",
    ):
        assert list(breaches("xutils.cli._job", source))
        assert not list(breaches("xutils._engine.stage", source))


def test_no_class_that_is_instantiated_is_a_parent():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.glob("xutils/**/*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    parents = {ast.unparse(base) for node in classes for base in node.bases}
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    errors = {x.name for x in classes if any(ast.unparse(b) == "Exception" for b in x.bases)}
    assert sorted(parents & called & {node.name for node in classes} - errors) == []
    metrics = {x for x in M.registered().values() if x.__module__ == M.__name__}
    assert not [x for x in metrics if metrics.intersection(x.__mro__[1:])]
