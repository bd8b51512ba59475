"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so the README is the first page, and every link works
both on the site and in the checkout. `contents.yml` has the order of the pages.
"""

import weatherzoo

project = "weatherzoo"
release = weatherzoo.__version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_external_toc",
]
include_patterns = ["*.md", "docs/*.md", "docs/api/*.rst", "examples/*.ipynb"]
exclude_patterns = [".*", "site", "demo", "tests"]
external_toc_path = "docs/site/contents.yml"

myst_heading_anchors = 3
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_merge_streams = True
nb_render_markdown_format = "myst"

default_role = "code"  # docstrings write `name`, as Markdown does
add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"weatherzoo {release}"
html_show_copyright = False
html_show_sourcelink = False
html_copy_source = False
