"""Images as bags: generators, object discovery, dictionary learning and tracking."""

from importlib.util import find_spec

import lazy_loader

from scalemil.errors import ScalemilError

_PACKAGES = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "pywt": "PyWavelets",
    "skimage": "scikit-image",
}


class MissingExtraError(ScalemilError, ImportError):
    """The ``vision`` extra is not installed."""


if _missing := [package for module, package in _PACKAGES.items() if find_spec(module) is None]:
    raise MissingExtraError(f"Images need packages that are missing. Run: pip install {' '.join(_missing)}")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
