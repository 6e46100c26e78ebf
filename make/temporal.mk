# A server of your own will do: make test-temporal TEMPORAL_CLI=/path/to/temporal
TEMPORAL_CLI ?= build/temporal/bin/temporal

.PHONY: test-temporal bench-temporal

build/temporal/bin/temporal:
	@command -v micromamba >/dev/null || { \
		echo "micromamba is needed to install Temporal's dev server; or set TEMPORAL_CLI" >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/build/temporal --channel conda-forge temporalio-cli

test-temporal: $(VENV)/.has-test $(VENV)/.has-temporal $(TEMPORAL_CLI)
	TEMPORAL_CLI=$(abspath $(TEMPORAL_CLI)) $(BIN)/python -m pytest -q -m temporal tests/temporal

bench-temporal: $(VENV)/.has-temporal $(TEMPORAL_CLI)
	$(BIN)/python benchmarks/temporal.py $(abspath $(TEMPORAL_CLI))
