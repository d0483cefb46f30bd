"""Keeping Python's cycle collector off the libraries, where it would spend a third of a short command."""

import atexit
import gc
from importlib import import_module

# A module that brings in most of what the command needs. The others use a model, and so scikit-learn.
_HEAVIEST = {
    "check": "scalemil.evaluation.checks",
    "convert": "scalemil.engine.planning",
    "generate": "scalemil.engine.planning",
    "info": "scalemil.bags.collection",
}


def spare_libraries(command: str) -> None:
    """Call this only in a process that ends with `command`: what exists now is never collected."""
    gc.disable()
    import_module(_HEAVIEST.get(command, "scalemil.base.predictor"))
    gc.freeze()
    gc.enable()
    # Several more collections would run at exit, to free what the system is about to take back.
    atexit.register(gc.freeze)
