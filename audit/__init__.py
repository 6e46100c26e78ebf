"""The log: its format, writer, reader, replay and fork."""
