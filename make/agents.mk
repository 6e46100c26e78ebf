AGENTS := build/agents
AGENT_PACKAGES := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 \
	@google/gemini-cli@0.72.0 opencode-ai@1.19.5

.PHONY: test-agents

$(AGENTS)/.installed: make/agents.mk
	npm install --silent --no-audit --no-fund --no-package-lock --prefix $(AGENTS) $(AGENT_PACKAGES)
	@ln -sf "$$(node -p process.execPath)" $(AGENTS)/node_modules/.bin/node
	@touch $@

# The real programs get loopback only and an empty environment, so they reach no account or key.
test-agents: $(VENV)/.has-test $(AGENTS)/.installed
	unshare --map-root-user --net sh -c 'PATH="$$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$$@"' - \
		env -i PATH="$(abspath $(AGENTS))/node_modules/.bin:$(abspath $(BIN)):/usr/bin:/bin" \
		$(BIN)/python -m pytest -q -m agents tests/agents
