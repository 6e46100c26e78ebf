"""How the command line words each built-in loop: its opening, its progress and its summary."""
