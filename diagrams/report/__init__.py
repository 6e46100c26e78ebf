"""A run as one self-contained page: timeline.py reads the log, page.py puts the page together."""
