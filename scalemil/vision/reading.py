"""Image files and arrays as upright RGB pixels."""

import os
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from scalemil.engine import budget
from scalemil.errors import InputError, ScalemilError

# Pillow is held to these: some of its other readers start outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".webp",
    ".ppm",
    ".pgm",
    ".pbm",
)
_TURNED = (5, 6, 7, 8)
_LEAST_DRAFT = 64

Size = tuple[int, int]


class ImageError(InputError):
    """An image that is damaged, too large, or not an image."""


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def read_image(image: Any) -> np.ndarray:
    """A file, a Pillow image or an array as upright (height, width, 3) RGB.

    8-bit images come as uint8, and deeper ones as float32 from 0 to 1. Transparency is laid on white. Of a
    file with several frames, the first is read.
    """
    return _decode(image, None)[0]


def read_resized(image: Any, size_for: Callable[[int, int], Size]) -> tuple[np.ndarray, Size]:
    """Float32 RGB at ``size_for(width, height)``, and that width and height. JPEGs decode at reduced size."""
    pixels, size = _decode(image, size_for)
    return as_floats(resized(pixels, size_for(*size))), size


def resized(pixels: np.ndarray, size: Size) -> np.ndarray:
    if size == pixels.shape[1::-1]:
        return pixels
    shrinks = size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def as_floats(pixels: np.ndarray) -> np.ndarray:
    return np.divide(pixels, 255, dtype=np.float32) if pixels.dtype == np.uint8 else pixels


def _decode(image: Any, size_for: Callable[[int, int], Size] | None) -> tuple[np.ndarray, Size]:
    if not is_path(image):
        values = _values(ImageOps.exif_transpose(image)) if isinstance(image, Image.Image) else image
        pixels = _as_rgb(np.asarray(values), "The image")
        return pixels, (pixels.shape[1], pixels.shape[0])
    try:
        with Image.open(image, formats=FORMATS) as opened:
            return _decode_file(opened, os.fspath(image), size_for)
    except ScalemilError:
        raise
    except FileNotFoundError:
        raise ImageError(f"There is no image {image}.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large(image) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, cv2.error) as error:
        raise ImageError(f"{image} is damaged, or is not an image ({error}).") from None


def _too_large(path: Any) -> ImageError:
    return ImageError(f"{path} has more than {Image.MAX_IMAGE_PIXELS:,} pixels. Shrink it or cut it up.")


def _decode_file(
    opened: Image.Image, path: str, size_for: Callable[[int, int], Size] | None
) -> tuple[np.ndarray, Size]:
    width, height = opened.size
    if width * height > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise _too_large(path)
    size: Any = None
    if size_for and opened.format in ("JPEG", "MPO"):
        step = -1 if opened.getexif().get(ExifTags.Base.Orientation) in _TURNED else 1
        size = opened.size[::step]
        wanted = size_for(*size)[::step]
        opened.draft(None, (max(wanted[0], _LEAST_DRAFT), max(wanted[1], _LEAST_DRAFT)))
    # Pillow keeps only the high byte of 16-bit colour, which is little of a camera's 10 or 12 bits.
    deep_colour = opened.mode == "RGB" and "RGB;16" in str(getattr(opened, "tile", ""))
    plain = opened.mode in ("RGB", "L") and not deep_colour and not opened.has_transparency_data
    budget.require((12 if plain else 48) * opened.width * opened.height, f"Decoding {path}", "shrink it")
    if deep_colour:
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        if values is None:
            raise ValueError("its pixels cannot be decoded")
    else:
        ImageOps.exif_transpose(opened, in_place=True)
        values = _values(opened)
    pixels = _as_rgb(values, path)
    return pixels, size or (pixels.shape[1], pixels.shape[0])


def _values(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))


def _as_rgb(values: np.ndarray, name: str) -> np.ndarray:
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] > 4 or not values.size or values.dtype.kind not in "buif":
        raise ImageError(
            f"{name} is {values.dtype} of shape {values.shape}, but an image is (height, width) or "
            "(height, width, channels) numbers, with grey or RGB and perhaps alpha."
        )
    if values.dtype != np.uint8:
        values = _deep(values, name)
    if values.shape[2] in (2, 4):
        white, alpha = np.float32(255 if values.dtype == np.uint8 else 1), as_floats(values[..., -1:])
        blended = white - alpha * (white - values[..., :-1])
        values = blended.round().astype(np.uint8) if values.dtype == np.uint8 else blended
    return cv2.cvtColor(values, cv2.COLOR_GRAY2RGB) if values.shape[2] == 1 else np.ascontiguousarray(values)


def _deep(values: np.ndarray, name: str) -> np.ndarray:
    # Pillow gives some 16-bit files as int32. Python's own integers, int64, are taken for 8-bit values.
    full = 1 if values.dtype.kind in "bf" else 65535 if values.itemsize in (2, 4) else 255
    low, high = values.min(), values.max()
    if not -1e-3 <= low <= high <= full + 1e-3:
        raise ImageError(
            f"{name} has {values.dtype} values from {low} to {high}. Scale them to lie from 0 to {full}."
        )
    return np.divide(values, full, dtype=np.float32).clip(0, 1)
