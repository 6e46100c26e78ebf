"""The generic stepper. These names are what it takes to declare a loop of your own."""

from loopchart.engine.context import Context, RunResult
from loopchart.engine.effects import NESTED, SLEEP, Actor, Call, Send, calls
from loopchart.engine.events import Cancel, Extend, Finished, Resume, Start, TimedOut, Woke
from loopchart.engine.machine import Brief, Legend, Machine, Nest, Rest
from loopchart.engine.migration import Migration
from loopchart.engine.records import Note, NoteKind, Step
from loopchart.engine.states import Ended, Failure, Pause, Review, StateKind, Success
from loopchart.engine.usage import Spend, Usage

__all__ = [
    "NESTED",
    "SLEEP",
    "Actor",
    "Brief",
    "Call",
    "Cancel",
    "Context",
    "Ended",
    "Extend",
    "Failure",
    "Finished",
    "Legend",
    "Machine",
    "Migration",
    "Nest",
    "Note",
    "NoteKind",
    "Pause",
    "Rest",
    "Resume",
    "Review",
    "RunResult",
    "Send",
    "Spend",
    "Start",
    "StateKind",
    "Step",
    "Success",
    "TimedOut",
    "Usage",
    "Woke",
    "calls",
]
