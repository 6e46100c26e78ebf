"""Wraps a page's body, scripts and styles in a document whose policy allows nothing else."""

import html
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from loopchart.audit.format import encode
from loopchart.diagrams.picture import drawable


def asset(name: str, package: str = "loopchart.diagrams.report") -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def document(
    title: str,
    body: str,
    *,
    styles: Sequence[str] = (),
    scripts: Sequence[str] = (),
    data: Any = None,
    connects: bool = False,
) -> str:
    """The scripts become one module, so each may use what the others define.

    Args:
        data: For the scripts, as the JSON in the element `data`.
        connects: Whether the page may make requests of the server that it came from.
    """
    style, script = "\n".join([asset("theme.css"), asset("page.css"), *styles]), "\n".join(scripts)
    policy = f"default-src 'none'; style-src {_allowed(style)}; base-uri 'none'; form-action 'none'"
    if scripts:
        policy += f"; script-src {_allowed(script)}; require-trusted-types-for 'script'"
        text = encode(data).decode().replace("<", "\\u003c")  # so that no text can end its element
        body += f'<script type="application/json" id="data">{text}</script>\n'
        body += f'<script type="module">{script}</script>'
    if connects:
        policy += "; connect-src 'self'; img-src data:"
    return Template(asset("page.html")).substitute(
        policy=policy, title=html.escape(drawable(title)), style=style, body=body
    )


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
