"""Workflow files: a graph of agents, commands, loops and gates, written in TOML."""

import lazy_loader

# Loading takes every machine and actor, which reading an amount or a text file does without.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
