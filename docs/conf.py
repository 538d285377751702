"""The site's settings. Its source is the whole checkout, so that the README and the notebooks are pages too."""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from api_page import api_page

project = html_title = "sleepjax"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "notebooks/*.ipynb"]
root_doc = "README"
html_theme = "furo"
html_static_path, html_css_files = ["static"], ["site.css"]
html_copy_source = html_show_copyright = False
myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_execution_in_temp = True
nb_output_stderr = "remove"
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True

CONTENTS = {
    "Guides": "first-sweep extending problems actions contexts results abstention sweeps live reproduction",
    "Reference": "learners graphs data cli api",
    "Measurements": "performance gpu regret",
    "Notebooks": "../notebooks/*",
    "Project": "../CONTRIBUTING architecture ../CHANGELOG",
}


def add_generated_parts(app, name, source):
    if name == root_doc:
        for caption, pages in CONTENTS.items():
            entries = "\n".join(f"docs/{page}".replace("docs/../", "") for page in pages.split())
            source[0] += f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n{entries}\n```\n"
    elif name == "docs/api":
        source[0] += api_page()


def add_front_page(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_generated_parts)
    app.connect("build-finished", add_front_page)
