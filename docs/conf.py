"""Sphinx configuration. The source directory is the repository root, so relative links work."""

from scalable_isomap import __version__

project = "scalable-isomap"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
# Without this, Sphinx walks the virtual environment.
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4

default_role = "literal"
add_module_names = False
autodoc_member_order = "bysource"
# The docstrings give each type in the caller's terms.
autodoc_typehints = "none"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_rtype = False
# Docstrings quote string values, such as "auto", which readers copy.
smartquotes = False

html_show_copyright = False
html_theme_options = {"page_width": "1200px", "body_max_width": "none"}
