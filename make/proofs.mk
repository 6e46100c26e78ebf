.PHONY: test-proofs

test-proofs: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto -m proofs tests/prover
