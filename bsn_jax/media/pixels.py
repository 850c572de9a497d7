"""`Pixels`: a frame's picture, of which any part can be had at any size. Only that is converted."""

import abc
import functools

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange
from jaxtyping import Shaped, UInt8

from bsn_jax.media.clips import Picture
from bsn_jax.media.conversion import Converter
from bsn_jax.media.images import Image, Size, read_image, resized

Box = tuple[int, int, int, int]
"""The left, top, right and bottom edges of a part of the upright picture, in pixels."""
Grey = UInt8[np.ndarray, "_height _width"]
_COLOUR_FIELDS = "colorspace", "color_range", "color_primaries", "color_trc"


class Pixels(abc.ABC):
    """A picture as a player shows it. Threads may share it."""

    @property
    @abc.abstractmethod
    def size(self) -> Size:
        """The upright picture's width and height."""

    @abc.abstractmethod
    def rgb(self, size: Size | None = None, box: Box | None = None) -> Image:
        """Returns the part in `box`, or all, scaled to `size` if that is given."""

    def grey(self, size: Size, box: Box | None = None) -> Grey:
        """Returns the brightness of such a part."""
        return cv2.cvtColor(self.rgb(size, box or (0, 0, *self.size)), cv2.COLOR_RGB2GRAY)


class ImagePixels(Pixels):
    """The pixels of an image's file or of an array. A file is read when it is first needed."""

    def __init__(self, source: Picture) -> None:
        self._source = source

    @functools.cached_property
    def _image(self) -> Image:
        return read_image(self._source)

    @property
    def size(self) -> Size:
        height, width, _ = self._image.shape
        return width, height

    def rgb(self, size: Size | None = None, box: Box | None = None) -> Image:
        if not box:
            return resized(self._image, size) if size else self._image
        return scaled_part(self._image, np.divide(box, self.size * 2), size or size_of(box))


class VideoPixels(Pixels):
    """The pixels of a decoded frame. A part is cut from its planes, and converted last."""

    def __init__(self, picture: av.VideoFrame, convert: Converter) -> None:
        self._picture, self._convert = picture, convert

    @property
    def size(self) -> Size:
        return self._convert.size

    def rgb(self, size: Size | None = None, box: Box | None = None) -> Image:
        if not box:
            return self._convert(self._picture, size)
        if not self._is_planar:
            return self._converted.rgb(size, box)
        size, bits = size or size_of(box), _bits(self._picture)
        width, height = self._convert.stored_size(size)
        part = av.VideoFrame(width, height, "yuv444p" if bits == 8 else f"yuv444p{bits}le")
        for name in _COLOUR_FIELDS:
            setattr(part, name, getattr(self._picture, name))
        for plane in range(3):
            _plane(part, plane)[:] = self._part(plane, size, box)
        return self._convert(part, size)

    def grey(self, size: Size, box: Box | None = None) -> Grey:
        if not self._is_planar:
            return super().grey(size, box)
        luma, picture = self._part(0, size, box or (0, 0, *self.size)), self._picture
        is_full_range = picture.color_range == ColorRange.JPEG
        black, white = np.array([0, 255] if is_full_range else [16, 235]) << (_bits(picture) - 8)
        gain = 255 / (white - black)
        levels = cv2.addWeighted(luma, gain, luma, 0, -gain * black, dtype=cv2.CV_8U)
        return self._convert.upright(levels)

    @property
    def _is_planar(self) -> bool:
        layout = self._picture.format
        return layout.name.startswith("yuv") and not layout.is_big_endian

    @functools.cached_property
    def _converted(self) -> Pixels:
        return ImagePixels(self.rgb())

    def _part(self, index: int, size: Size, box: Box) -> Shaped[np.ndarray, "_height _width"]:
        # The two fields of an interlaced frame show different moments, so one is kept.
        plane = _plane(self._picture, index)[:: 1 + self._picture.interlaced_frame]
        shares = self._convert.stored_shares(box)
        return scaled_part(plane, shares, self._convert.stored_size(size))


def size_of(box: Box) -> Size:
    return box[2] - box[0], box[3] - box[1]


def _bits(picture: av.VideoFrame) -> int:
    return int(picture.format.components[0].bits)


def _plane(picture: av.VideoFrame, index: int) -> Shaped[np.ndarray, "_height _width"]:
    """Returns a view of a plane, without the padding after its rows."""
    plane = picture.planes[index]
    values = np.frombuffer(memoryview(plane), np.uint8 if _bits(picture) == 8 else "<u2")
    return values.reshape(plane.height, -1)[:, : plane.width]


def scaled_part(image: np.ndarray, shares: np.ndarray, size: Size) -> np.ndarray:
    """Cuts out a box whose edges are shares of the image, and scales it."""
    height, width = image.shape[:2]
    left, top, right, bottom = (round(edge) for edge in shares * (width, height, width, height))
    left, top = min(left, width - 1), min(top, height - 1)
    part = image[top : max(bottom, top + 1), left : max(right, left + 1)]
    # OpenCV halves an image many times faster than it averages over other areas.
    while part.shape[1] >= 2 * size[0] and part.shape[0] >= 2 * size[1]:
        height, width = part.shape[0] // 2, part.shape[1] // 2
        part = resized(part[: 2 * height, : 2 * width], (width, height))
    return resized(part, size)
