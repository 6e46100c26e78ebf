"""The built-in loops: pure rules, no I/O."""
