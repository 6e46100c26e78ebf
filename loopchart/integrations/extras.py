"""Optional libraries: a missing one is an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopchart.engine.errors import LoopchartError


class MissingExtra(LoopchartError, ImportError):
    """A library that only an optional extra installs is not there."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of the libraries that come with `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed: in a clone of loopchart, "
            f'run `pip install ".[{extra}]"`',
            name=error.name,
        ) from error
