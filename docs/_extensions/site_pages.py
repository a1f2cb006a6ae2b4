"""Makes the repository's Markdown a site: the front page, the sidebar and the examples.

Links are written for the repository, and are pointed at the site's pages as Sphinx reads them.
"""

import ast
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]
GENERATED = ROOT / "docs/generated"

_GROUP_OR_PAGE = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\((.+?)\.md\)) \|", re.MULTILINE)
_TABLE = re.compile(r"<table.*?</table>", re.DOTALL)
_LONG_WORD = re.compile(r'(?<=<span class="pre">)[^<]{19,}')


def write(name: str, text: str) -> None:
    path = GENERATED / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def toctree(entries: Iterable[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def front_page() -> str:
    """The README, and a sidebar that follows its table of pages."""
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    text = re.sub(r"\]\((?!#|\w+:)", "](../", text).replace("](../docs/", "](")
    text = with_links_to_examples(text).replace("](../CHANGELOG.md", "](generated/changelog.md")
    groups: dict[str, list[str]] = {}
    for group, title, page in _GROUP_OR_PAGE.findall(text.partition("\n## Manual\n")[2]):
        if group:
            entries = groups[group] = []
        else:
            entries.append(f"{title} <{page}>")
    trees = [toctree(pages, ":hidden:", f":caption: {name}") for name, pages in groups.items()]
    return "".join([text, *trees])


def with_links_to_examples(text: str) -> str:
    text = re.sub(r"\]\((\.\./)+examples/?\)", "](/generated/examples/index.md)", text)
    return re.sub(r"\]\((?:\.\./)+examples/(\w+)\.py\)", r"](/generated/examples/\1.md)", text)


def write_examples(app: Sphinx) -> None:
    paths, rows = sorted((ROOT / "examples").glob("*.py")), []
    for path in paths:
        code = path.read_text(encoding="utf-8")
        summary = (ast.get_docstring(ast.parse(code)) or "").partition("\n")[0]
        rows.append(f"| [{path.name}]({path.stem}.md) | {summary} |\n")
        write(f"examples/{path.stem}.md", f"# {path.name}\n\n````python\n{code}````\n")
    intro = "Run them from a checkout, with the extra `examples` or what their docstrings name."
    table = "".join(["| program | what it does |\n|---|---|\n", *rows])
    tree = toctree([path.stem for path in paths], ":hidden:")
    write("examples/index.md", f"# Examples\n\n{intro}\n\n{table}{tree}")


def write_changelog(app: Sphinx) -> None:
    text = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    write("changelog.md", text.replace("](docs/", "](../"))


def read_page(app: Sphinx, name: str, source: list[str]) -> None:
    if name == app.config.root_doc:
        app.env.note_dependency(ROOT / "README.md")
        source[0] = front_page()
    else:
        source[0] = with_links_to_examples(source[0])


def let_tables_wrap(app: Sphinx, name: str, template: str, context: Any, doctree: Any) -> None:
    """A long word of code would push a table's last column out of sight."""

    def broken(word: re.Match[str]) -> str:
        return re.sub(r"\((?!\))|(?<=\w{8})_|(?<=\w{9})[a-z](?=[A-Z][a-z])", r"\g<0><wbr>", word[0])

    if "body" in context:
        context["body"] = _TABLE.sub(lambda html: _LONG_WORD.sub(broken, html[0]), context["body"])


def setup(app: Sphinx) -> None:
    shutil.rmtree(GENERATED, ignore_errors=True)
    app.connect("builder-inited", write_examples)
    app.connect("builder-inited", write_changelog)
    app.connect("source-read", read_page)
    app.connect("html-page-context", let_tables_wrap)
