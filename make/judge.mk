.PHONY: test-judge

test-judge: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto -m judge tests/judge
