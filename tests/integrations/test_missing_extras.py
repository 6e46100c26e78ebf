import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("library", "extra"), [("pydantic_ai", "pydantic-ai"), ("opentelemetry", "otel")]
)
def test_a_missing_library_gives_the_install_command(library, extra, monkeypatch):
    integration = f"loopchart.integrations.{library}"
    for name in [name for name in sys.modules if name.startswith(integration)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf"pip install .*\[{extra}\]"):
        importlib.import_module(integration)
