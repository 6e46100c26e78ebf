"""Each built-in loop's own entry point, and what it needs of the world."""
