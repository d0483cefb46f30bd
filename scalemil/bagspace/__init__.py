"""Bag-space methods: learn from distances or kernels between whole bags."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
