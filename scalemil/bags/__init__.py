"""Blocks, lazy collections of bags, and the sources that they read from."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
