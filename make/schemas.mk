.PHONY: schemas

schemas: $(VENV)/.has-test
	$(BIN)/python -c 'import json, loopchart.audit.format as log; print(json.dumps(log.json_schema(), indent=2))' > docs/log.schema.json
	$(BIN)/python -c 'import json, loopchart.workflow as workflow; print(json.dumps(workflow.workflow_schema(), indent=2))' > docs/workflow.schema.json
