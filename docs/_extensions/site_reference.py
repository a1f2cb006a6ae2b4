"""The API reference: a page for each public module, of the names in its `__all__`."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from docutils import nodes
from site_pages import ROOT, toctree, write
from site_plots import images_of
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

import xutils
from xutils import metrics

_NAME_OR_CALL = re.compile(r"(?:help\()?([\w.]+)(?:\(.*)?\)?")
_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)(\w?)")
# An example, code, a starred argument or a bold lead; else a character that is markup to Sphinx.
_LITERAL = re.compile(
    r"(^ *>>> .*(?:\n.+)*|`[^`]+`|^ +\*+\w+:|^ *\*\*[A-Z][^*`]+\*\*)|[|*]", re.MULTILINE
)

logger = logging.getLogger(__name__)


def modules(module: ModuleType = xutils) -> Iterator[ModuleType]:
    yield module
    for name in sorted(module.__all__):
        if inspect.ismodule(value := getattr(module, name)):
            yield from modules(value)


def contents(module: ModuleType) -> dict[str, Any]:
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def members(cls: type) -> list[str]:
    """Those that all metrics have stand once, under `Metric` or `SampleMean`."""
    if issubclass(cls, metrics.kinds.Kind):
        return []
    bases = {metrics.Metric: object, metrics.SampleMean: metrics.Metric}
    inherited = dir(bases.get(cls, metrics.SampleMean)) if issubclass(cls, metrics.Metric) else ()
    names = []
    for name, value in inspect.getmembers(cls):
        code = value.fget if isinstance(value, property) else value
        is_ours = str(getattr(code, "__module__", "")).startswith("xutils")
        is_tag = cls in bases and isinstance(value, bool)
        if (is_ours or is_tag) and name[0] != "_" and name not in inherited:
            names.append(name)
    return names


def section_of(value: Any) -> str:
    return "Classes" if inspect.isclass(value) else "Functions" if callable(value) else "Values"


def entry(module: ModuleType, name: str, value: Any) -> list[str]:
    if inspect.isclass(value):
        listed = ", ".join(members(value))
        options = [f"   :members: {listed}", "   :undoc-members:"] if listed else []
        return [f".. autoclass:: {name}", *options, ""]
    if not callable(value):
        return [f".. py:data:: {name}", ""]
    images = images_of(name) if module is xutils.plot else []
    shown = [f"   .. image:: {file}\n      :alt: What {name} draws\n" for file in images]
    return [f".. autofunction:: {name}", "", *shown]


def page_of(module: ModuleType) -> str:
    title, values = module.__name__, contents(module)
    lines = [title, "=" * len(title), "", f".. automodule:: {title}", ""]
    lines += [".. autosummary::", "   :signatures: none", ""]
    lines += [f"   {name}" for name, value in values.items() if callable(value)]
    for section in ("Classes", "Functions", "Values"):
        if names := [name for name, value in values.items() if section_of(value) == section]:
            lines += ["", section, "-" * len(section), ""]
            lines += [line for name in names for line in entry(module, name, values[name])]
    return "\n".join(lines)


def write_pages(app: Sphinx) -> None:
    for module in modules():
        write(f"{module.__name__}.rst", page_of(module))


def list_modules(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "api":
        summaries = {m.__name__: str(m.__doc__).partition("\n")[0] for m in modules()}
        rows = [f"| [{m}](generated/{m}.rst) | {summary} |\n" for m, summary in summaries.items()]
        tree = toctree([f"generated/{module}" for module in summaries], ":hidden:")
        source[0] += "".join(["\n| module | |\n|---|---|\n", *rows, tree])


@cache
def public_classes() -> dict[str, str]:
    """The path of each class whose name no other has."""
    paths: dict[str, list[str]] = {}
    for module in modules():
        for name, value in contents(module).items():
            if inspect.isclass(value):
                paths.setdefault(name, []).append(f"{module.__name__}.{name}")
    return {name: found[0] for name, found in paths.items() if len(found) == 1}


@cache
def public_spellings() -> dict[str, str]:
    """The path for each way in which the manual writes a public name, as `M.F1` and `F1`."""
    paths = dict(public_classes())
    for module in modules():
        for name in contents(module):
            path = f"{module.__name__}.{name}"
            short = path.removeprefix("xutils.")
            paths |= {path: path, f"xu.{short}": path, short: path}
            if module is metrics:
                paths |= {f"M.{name}": path, name: path}
    return paths


def link_names(app: Sphinx, doctree: nodes.document) -> None:
    """Links the first mention of a public name in each section of the manual to the reference."""
    if app.env.docname.startswith(("generated/", "from-", "compat")):
        return  # docstrings have links of their own, and the others name other libraries' classes
    seen = set()
    for code in list(doctree.findall(nodes.literal)):
        written = _NAME_OR_CALL.fullmatch(code.astext())
        path = public_spellings().get(written[1]) if written else None
        section = code.parent
        while not isinstance(section, nodes.section | nodes.document):
            section = section.parent
        is_prose = isinstance(code.parent, nodes.paragraph)
        if path and is_prose and (path, id(section)) not in seen:
            seen.add((path, id(section)))
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=path)
            code.replace_self(link)
            link.append(code)


def from_markdown(app: Sphinx, what: str, name: str, *rest: Any) -> None:
    """Backticks hold code. Only classes become links: `history` may as well be an argument."""

    def code(match: re.Match[str]) -> str:
        path = public_classes().get(match[1])
        text = f":class:`~{path}`" if path and path != name else f"``{match[1]}``"
        return text + (rf"\ {match[2]}" if match[2] else "")

    lines: list[str] = rest[-1]
    text = _LITERAL.sub(lambda match: match[1] or f"\\{match[0]}", "\n".join(lines))
    text = _CODE.sub(code, text)
    # Napoleon takes what precedes a colon for a type, in these two places. So state an empty one.
    text = re.sub(r"^((?:Returns|Yields):\n +)", r"\1: ", text, flags=re.MULTILINE)
    if text.strip() and what in ("attribute", "data", "property"):
        text = f": {text}"
    lines[:] = text.split("\n")


def forget_private_paths(app: Sphinx, doctree: Any) -> None:
    """Sphinx lists a class under its defining module too, which clashes if two modules offer it."""
    objects = app.env.domains.python_domain.objects
    for name in [name for name, entry in objects.items() if entry.aliased]:
        del objects[name]


def check_names(app: Sphinx, error: Exception | None) -> None:
    """Holds the built pages to the pinned API, which is listed by other code than they are."""
    if error or app.builder.name != "html":
        return
    pages = (app.outdir / "generated").glob("xutils*.html")
    html = "".join(page.read_text(encoding="utf-8") for page in pages)
    shown = set(re.findall(r'<dt class="sig [^"]*" id="([\w.]+)"', html))
    for line in (ROOT / "tests/public_api.txt").read_text(encoding="utf-8").splitlines():
        if (name := line.partition("(")[0]) not in shown:
            logger.warning("the API reference lacks %s", name)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages, priority=600)  # after the plots are drawn
    app.connect("source-read", list_modules)
    app.connect("autodoc-process-docstring", from_markdown, priority=400)  # before Napoleon
    app.connect("doctree-read", forget_private_paths)
    app.connect("doctree-read", link_names)
    app.connect("build-finished", check_names)
