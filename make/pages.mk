.PHONY: test-pages

test-pages: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m pages tests/report
