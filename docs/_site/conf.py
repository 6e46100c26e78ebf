"""Sphinx's settings. The pages are plain Markdown, and index.md's lists give the navigation."""

import re

project = html_title = "loopchart"
extensions = ["myst_parser"]
exclude_patterns = ["_site"]
myst_heading_anchors = 3
smartquotes = False  # or a flag's two hyphens would become a dash
html_theme = "furo"
html_copy_source = html_show_copyright = False


def add_navigation(app, page, source):
    if page != "index":
        return
    for caption, body in re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", source[0], re.MULTILINE):
        pages = re.findall(r"^- \[(.+?)\]\(([\w-]+)\.md\)", body, re.MULTILINE)
        entries = "".join(f"{title} <{name}>\n" for title, name in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_navigation)
