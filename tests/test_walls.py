"""A package is used only through its `__init__`. `.importlinter` has the order of the packages."""

import ast
import importlib

from tests.libraries import ROOT

# Folders that only sort the modules of their parent package.
OPEN = ("xutils", "xutils._engine.kinds", "xutils.metrics._common")


def exported_by(package):
    return getattr(importlib.import_module(package), "__all__", ())


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            for alias in node.names:
                path = ROOT.joinpath(*node.module.split("."), f"{alias.name}.py")
                if path.exists() and alias.name not in exported_by(node.module):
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
