"""The files that a run works on."""
