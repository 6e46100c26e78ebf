CHARTS := auto goal validator node graph

# Redraws the committed pictures. tests/diagrams/ fails when a chart has changed since.
diagrams: $(VENV)/.has-render
	for chart in $(CHARTS); do for format in dot svg; do \
		$(BIN)/loopchart diagram $$chart -o diagrams/$$chart.$$format || exit; \
	done; done
	for format in dot svg; do \
		$(BIN)/loopchart diagram loopchart.machines.graph.merge:MergeLoop -o diagrams/merge.$$format || exit; \
	done
