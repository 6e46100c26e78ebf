import pytest


@pytest.fixture(autouse=True)
def quiet_pydantic_ai(monkeypatch):
    """Its first run would print a banner and look online for a newer version."""
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
