"""A run as one self-contained page: story.py reads the log, page.py puts the page together."""
