"""Each module is a section of the suite, with a `measure(bench)` that prints its tables."""
