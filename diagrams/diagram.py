"""A picture in each format, and the file that it is saved to."""

import os
import stat
from codecs import BOM_UTF8
from pathlib import Path

from attrs import field, frozen

from loopchart.diagrams.dot import to_dot
from loopchart.diagrams.mermaid import to_mermaid
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.render import CannotRender, to_png, to_svg
from loopchart.engine.errors import ConfigError

FORMATS = ("dot", "mermaid", "svg", "png")
_FORMAT_OF_SUFFIX = {".gv": "dot", ".mmd": "mermaid"} | {f".{name}": name for name in FORMATS}


@frozen
class Diagram:
    """DOT and Mermaid need nothing installed. SVG and PNG need Graphviz."""

    _picture: Picture = field(repr=lambda picture: repr(picture.title))

    def dot(self) -> str:
        return to_dot(self._picture)

    def mermaid(self) -> str:
        return to_mermaid(self._picture)

    def svg(self) -> str:
        return to_svg(self._picture)

    def png(self) -> bytes:
        return to_png(self._picture)

    def to_bytes(self, format: str) -> bytes:
        if format not in FORMATS:
            raise ConfigError(f"the formats are {', '.join(FORMATS)}, not {format!r}")
        content: str | bytes = getattr(self, format)()
        return content.encode() if isinstance(content, str) else content

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write it in the format that the path's suffix names, unless `format` is given."""
        format = format or _FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
        if format is None:
            suffixes = ", ".join(sorted(_FORMAT_OF_SUFFIX))
            raise ConfigError(f"cannot tell a format from {path}: end it in one of {suffixes}")
        write_file(Path(path), self.to_bytes(format), private=False)

    def _repr_mimebundle_(self, **_wanted: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg()}
        except CannotRender as error:
            return {"text/markdown": f"```mermaid\n{self.mermaid()}```\n\nNo SVG: {error}."}


def write_file(path: Path, content: bytes, private: bool) -> None:
    try:
        if path.is_file():
            with path.open("rb") as existing:
                # Nothing that we draw starts as JSON does, and even a damaged log still will.
                if existing.read(4096).removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                    raise ConfigError(f"{path} looks like a log, so it is left alone")
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(path, flags, 0o600 if private else 0o666), "wb") as file:
            if private and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fchmod(file.fileno(), 0o600)
            file.write(content)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
