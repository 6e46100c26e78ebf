NIGHTS ?= 200

.PHONY: test-soak

test-soak: $(VENV)/.has-test
	@$(BIN)/python -m compileall -q $(SOURCE)
	NIGHTS=$(NIGHTS) $(BIN)/python -m pytest -q -n auto -m soak tests/soak
