"""Keeping Python's cycle collector off the libraries, where it would spend a third of a short command."""

import atexit
import gc
from importlib import import_module

_WITHOUT_MODELS = ("check", "convert", "generate", "info")


def spare_libraries(command: str) -> None:
    """Call this only in a process that ends with `command`: what exists now is never collected."""
    gc.disable()
    import_module("scalemil.engine.planning" if command in _WITHOUT_MODELS else "scalemil.base.predictor")
    gc.freeze()
    gc.enable()
    # Several more collections would run at exit, to free what the system is about to take back.
    atexit.register(gc.freeze)
