"""Reads single pictures from their files, and resizes them."""

import io
import math

import cv2
import numpy as np
import PIL.Image
from jaxtyping import UInt8

from bsn_jax.data.files import MAX_IMAGE_BYTES, AnyPath, read_bytes
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Picture

Image = UInt8[np.ndarray, "_height _width 3"]
Size = tuple[int, int]
"""A width and a height, in that order."""
MAX_IMAGE_PIXELS = 80_000_000


def read_image(path: Picture, size: Size | None = None) -> Image:
    """Returns the RGB pixels of a file or an array, scaled to `size` if that is given."""
    if isinstance(path, np.ndarray):
        return resized(path, size) if size else path
    _check_pixels(content := read_bytes(path, MAX_IMAGE_BYTES), path)
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"Cannot decode {path}. It is damaged, or no image.")
    return cv2.cvtColor(resized(image, size) if size else image, cv2.COLOR_BGR2RGB)


def _check_pixels(content: bytes, path: AnyPath) -> None:
    """Refuses an image from its header, since a small file may unpack to gigabytes."""
    try:
        pixels = math.prod(PIL.Image.open(io.BytesIO(content)).size)
    except PIL.Image.DecompressionBombError:
        pixels = MAX_IMAGE_PIXELS + 1
    except (OSError, ValueError):
        raise InputError(f"Cannot decode {path}. It is damaged, or no image.") from None
    if pixels > MAX_IMAGE_PIXELS:
        raise InputError(f"{path} has over {MAX_IMAGE_PIXELS:,} pixels, the limit. Scale it down.")


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    """Scales an image, averaging over areas when it shrinks so that it does not alias."""
    shrinks = size[0] < image.shape[1] and size[1] < image.shape[0]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
