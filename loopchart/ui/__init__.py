"""`loopchart ui`: every run and its page, live, on loopback. It needs the extra `ui`."""
