.PHONY: test-workspace

test-workspace: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto -m workspace tests/workspace tests/workflow tests/test_keep_or_revert.py
