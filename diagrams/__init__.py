"""Pictures of charts, workflows and runs, and a run's report. `loopchart.drawing` is their face."""
