# The peers get an environment of their own, so that nothing else can come to depend on them.
BENCH_VENV ?= .venv-bench

.PHONY: bench

$(BENCH_VENV)/.installed: pyproject.toml
	test -x $(BENCH_VENV)/bin/pip || $(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable ".[bench]"
	@touch $@

# For a smoke run, BENCH=--quick. For some sections only, BENCH="loop graph".
bench: $(BENCH_VENV)/.installed
	@$(BENCH_VENV)/bin/python -m benchmarks $(BENCH)
