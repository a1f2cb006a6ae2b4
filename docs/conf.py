"""The site's settings. `nox -s docs` builds it, with our own extensions from `_extensions/`."""

import sys
from pathlib import Path

import xutils

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "xutils"
release = xutils.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "site_pages",
    "site_reference",
    "site_plots",
]

myst_heading_anchors = 4
smartquotes_action = "D"  # only dashes: quotes in docstrings are those of Python's strings

autodoc_typehints = "none"  # they are mostly Any, or name private classes
autosummary_generate = False
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"xutils {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
