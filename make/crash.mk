.PHONY: test-crash

test-crash: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -s -m crash tests/crash
