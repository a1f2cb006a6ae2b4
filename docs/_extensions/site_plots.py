"""Runs the code of the page on reports, and shows each plot under the block that draws it."""

import ast
import contextlib
import io
import re
import tempfile
from typing import Any

import matplotlib.pyplot as plt
from site_pages import GENERATED, ROOT
from sphinx.application import Sphinx
from sphinx.util import logging

import xutils

PAGE = "reports"

_BLOCK = re.compile(r"^```python\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
_PLOT = re.compile(r"\bplot\.(\w+)\(")

logger = logging.getLogger(__name__)
_drawn: dict[str, list[tuple[str, str]]] = {}
"""For each block of code, the function and the file of each of its plots."""


def images_of(function: str) -> list[str]:
    return [file for plots in _drawn.values() for name, file in plots if name == function]


def draw(app: Sphinx) -> None:
    page = ROOT / f"docs/{PAGE}.md"
    (GENERATED / "plots").mkdir(parents=True)
    plt.switch_backend("agg")
    namespace: dict[str, Any] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for block in _BLOCK.findall(page.read_text(encoding="utf-8")):
            plots = _drawn[block] = []
            for statement in ast.parse(block).body:
                code = ast.unparse(statement)
                exec(code, namespace)
                if call := _PLOT.search(code):
                    file = f"plots/{call[1]}-{len(images_of(call[1]))}.svg"
                    plt.savefig(GENERATED / file)
                    plt.close()
                    plots.append((call[1], f"/generated/{file}"))
    for function in xutils.plot.__all__:
        if not images_of(function):
            logger.warning("%s draws no xutils.plot.%s", page.name, function)


def show(app: Sphinx, name: str, source: list[str]) -> None:
    def with_images(block: re.Match[str]) -> str:
        images = [f"![What {function} draws]({file})" for function, file in _drawn[block[1]]]
        if not images:
            return block[0]
        return "\n".join([block[0], "```{container} plots", *images, "```", ""])

    if name == PAGE:
        source[0] = _BLOCK.sub(with_images, source[0])


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", draw)
    app.connect("source-read", show)
