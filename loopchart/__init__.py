"""AI-agent loops as explicit state machines: bounded, honest, durable and reviewable."""

import lazy_loader

from loopchart.engine.machine import Machine as _Machine

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _show_in_notebook(machine: object, **_wanted: object) -> object:
    return __getattr__("draw")(machine)._repr_mimebundle_()


# Set from here, because the engine knows nothing of diagrams.
_Machine._repr_mimebundle_ = _show_in_notebook
