"""The sections of a project's manifest, such as pyproject.toml, that configure its check."""

import configparser
import json
import re
import tomllib
from collections.abc import Set
from pathlib import Path
from typing import Any

from loopchart.actors.workspace.file_scan import digest


def sections_digest(file: Path, tools: Set[str]) -> str | None:
    """A digest of the settings that bear on these tools, or None if the file has none."""
    try:
        sections = _READERS[file.name](file.read_text("utf-8-sig"), tools)
    except (OSError, ValueError, AttributeError, TypeError, RecursionError, configparser.Error):
        return digest(b"unreadable")
    if not sections:
        return None
    return digest(json.dumps(sections, sort_keys=True, default=str).encode())


def _pyproject_sections(text: str, tools: Set[str]) -> dict[str, Any]:
    tables = tomllib.loads(text).get("tool", {})
    return {name: table for name, table in tables.items() if name in tools}


def _setup_cfg_sections(text: str, tools: Set[str]) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return {
        name: dict(parser[name])
        for name in parser.sections()
        if re.split(r"[:.-]", name.removeprefix("tool:"))[0] in tools
    }


def _package_sections(text: str, tools: Set[str]) -> dict[str, Any]:
    package = json.loads(text)
    sections = {key: package[key] for key in package if key.removesuffix("Config") in tools}
    for name, command in package.get("scripts", {}).items():
        names = name, name.removeprefix("pre"), name.removeprefix("post")
        if any(each == "test" or f"script:{each}" in tools for each in names):
            sections[f"scripts.{name}"] = command
    return sections


def _cargo_sections(text: str, tools: Set[str]) -> dict[str, Any]:
    manifest = tomllib.loads(text)
    switches = ("autotests", "test", "doctest", "harness")
    # A new [[test]] target is a new test; one that switches something off is not.
    tables = [manifest.get("package", {}), manifest.get("lib", {}), *manifest.get("test", ())]
    return {
        f"{table.get('name')}.{switch}": False
        for table in tables
        for switch in switches
        if table.get(switch) is False
    }


_READERS = {
    "pyproject.toml": _pyproject_sections,
    "setup.cfg": _setup_cfg_sections,
    "package.json": _package_sections,
    "composer.json": _package_sections,
    "Cargo.toml": _cargo_sections,
}
