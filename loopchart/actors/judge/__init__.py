"""The check that says whether the work is done."""
