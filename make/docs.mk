.PHONY: docs test-tutorial

# Rewrites the API reference, and builds the site in build/docs. Any warning fails it.
docs: $(VENV)/.has-docs
	@mkdir -p build
	$(BIN)/python docs/_site/api_reference.py > build/api.md && mv build/api.md docs/api.md
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs/_site docs build/docs

test-tutorial: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m tutorial tests/test_tutorial.py tests/cli/test_config.py
