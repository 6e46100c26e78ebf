PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LAYERS := audit diagrams engine machines
SOURCE := loopchart $(LAYERS)
EXAMPLES := own_loop evaluator_optimizer orchestrator_workers tool_agent stand_in_model
USERS_CODE := $(EXAMPLES:%=examples/%.py) tests/typing/api.py
TYPED := build/typed/loopchart
MYPY := cd build/typed && $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml

.PHONY: demo test lint

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# `$(VENV)/.has-test` stands for the package installed with its `test` extra, and so on.
.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

demo: $(VENV)/.has-demo
	@PATH="$(abspath $(BIN)):$$PATH" examples/demo/run.sh

test: $(VENV)/.has-test
	@# Hundreds of tests start the command line, which must not compile itself each time.
	@$(BIN)/python -m compileall -q $(SOURCE)
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy does not follow setuptools' package-dir mapping, so it checks a tree of links.
	@rm -rf $(TYPED) && mkdir -p $(TYPED)
	@ln -s $(abspath $(wildcard loopchart/*) $(LAYERS)) $(TYPED)
	$(MYPY) -p loopchart
	$(MYPY) $(abspath $(USERS_CODE))

include $(wildcard make/*.mk)
