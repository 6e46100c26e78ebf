"""The log: its format, writer, reader, replay and fork."""

from loopchart.audit.errors import DamagedLog, LogError, LogLocked, ReplayMismatch, WriteFailed

__all__ = ["DamagedLog", "LogError", "LogLocked", "ReplayMismatch", "WriteFailed"]
