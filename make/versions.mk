# Names or paths of interpreters, as uv takes them.
PYTHONS ?= 3.11 3.12 3.13

.PHONY: test-lowest

# The tests on each Python, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	for python in $(PYTHONS); do \
		$(BIN)/uv venv --quiet --clear --python $$python build/lowest && \
		$(BIN)/uv pip install --quiet --python build/lowest --compile-bytecode \
			--resolution lowest-direct --editable ".[test,temporal]" && \
		build/lowest/bin/python -m compileall -q $(SOURCE) && \
		build/lowest/bin/python -m pytest -q -n auto || exit; \
	done
