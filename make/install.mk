.PHONY: test-install

test-install: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m install tests/install
