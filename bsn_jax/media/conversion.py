"""Turns a decoded frame into what a player shows: upright, progressive RGB of standard range."""

import functools
import threading
from collections.abc import Sequence

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Float, UInt16

from bsn_jax.errors import InputError
from bsn_jax.media.images import Image, Size, resized

# The numbers are those of ITU-T H.273.
_PQ, _HLG, _BT2020_PRIMARIES, _YCGCO, _UNSPECIFIED, _FULL_RANGE = 16, 18, 9, 8, 2, 2
_NEAREST_MATRIX = {3: _UNSPECIFIED, 10: 9, 12: 1, 13: 1}
"""FFmpeg cannot scale with these colour matrices, which differ little from the ones they map to."""
_WHITE_NITS, _KNEE = 203, 0.8
"""White paper has 203 nits in HDR (ITU-R BT.2408). Light above 80% of that is compressed."""
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BT2020_LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)
_FROM_YCGCO = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)


class Converter:
    """Converts and scales the frames of one video. Threads may share it."""

    def __init__(self, origin: object, first: av.VideoFrame) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self.swaps_axes = abs(b) > abs(a)
        x, y = (c, b) if self.swaps_axes else (a, d)
        self._flips = tuple(axis for axis, direction in enumerate((y, x)) if direction < 0)
        self._origin, self._stored = origin, (first.width, first.height)
        self._scaler = functools.cache(lambda *_: VideoReformatter())

    @property
    def size(self) -> Size:
        """The size of the upright pictures."""
        return self.stored_size(self._stored)

    def stored_size(self, size: Size) -> Size:
        """Returns the size that a picture has before it is turned upright."""
        return (size[1], size[0]) if self.swaps_axes else size

    def stored_shares(self, box: Sequence[int]) -> Float[np.ndarray, "4"]:
        """Returns where a box of the upright picture lies in the stored one, in shares of that."""
        corners = np.divide(box, self.size * 2).reshape(2, 2)
        for axis in self._flips:
            corners[:, 1 - axis] = 1 - corners[::-1, 1 - axis]
        return (corners[:, ::-1] if self.swaps_axes else corners).ravel()

    def upright(self, image: np.ndarray) -> np.ndarray:
        image = image.swapaxes(0, 1) if self.swaps_axes else image
        return np.ascontiguousarray(np.flip(image, self._flips))

    def __call__(self, picture: av.VideoFrame, size: Size | None) -> Image:
        size = self.stored_size(size or self.size)
        try:
            if picture.interlaced_frame and picture.height > 1:
                # The two fields show different moments, so one is kept before scaling mixes them.
                both = self._rgb(picture, (size[0], picture.height))
                image = resized(np.ascontiguousarray(both[::2]), size)
            else:
                image = self._rgb(picture, size)
        except av.FFmpegError:
            raise InputError(
                f"Cannot convert the colours of {self._origin}: {picture.format.name}, with the "
                f"matrix {picture.colorspace} of ITU-T H.273. Export it as BT.709."
            ) from None
        return self.upright(image)

    def _rgb(self, picture: av.VideoFrame, size: Size) -> Image:
        def scaled(pixels: str) -> np.ndarray:
            scaler = self._scaler(threading.get_ident(), size)
            return scaler.reformat(
                picture, *size, pixels, interpolation="AREA", threads=1
            ).to_ndarray()

        if (matrix := picture.colorspace) == _YCGCO:
            picture.colorspace = _UNSPECIFIED
            planes = np.moveaxis(scaled("yuv444p"), 0, -1)
            picture.colorspace = matrix
            return _from_ycgco(planes, picture.color_range == _FULL_RANGE)
        picture.colorspace = _NEAREST_MATRIX.get(matrix, matrix)
        if picture.color_trc in (_PQ, _HLG):
            is_wide = picture.color_primaries in (_BT2020_PRIMARIES, _UNSPECIFIED)
            return _tone_mapped(scaled("rgb48le"), picture.color_trc, is_wide)
        return scaled("rgb24")


def _from_ycgco(planes: Image, is_full_range: bool) -> Image:
    low, spans = ([0, 128, 128], [255] * 3) if is_full_range else ([16, 128, 128], [219, 224, 224])
    rgb = (planes - np.array(low)) / np.array(spans) @ _FROM_YCGCO.T
    return (255 * rgb + 0.5).clip(0, 255).astype(np.uint8)


def _tone_mapped(
    signal: UInt16[np.ndarray, "height width 3"], transfer: int, is_wide: bool
) -> Image:
    """Maps high dynamic range to a standard display, by ITU-R BT.2100 and BT.1886."""
    light = _linear_light(transfer)[signal]
    if transfer == _HLG:  # On the reference display, of 1,000 nits.
        light = 1000 * light * (light @ _BT2020_LUMINANCE)[..., None] ** 0.2
    light = np.maximum((light @ _TO_BT709.T if is_wide else light) / _WHITE_NITS, 0)
    excess = np.maximum(light - _KNEE, 0)
    light += (1 - _KNEE) * np.tanh(excess / (1 - _KNEE)) - excess
    return (255 * light ** (1 / 2.4) + 0.5).clip(0, 255).astype(np.uint8)


@functools.cache
def _linear_light(transfer: int) -> Float[np.ndarray, "levels"]:
    """Returns the light of each 16-bit level: nits for PQ, and a share of the peak for HLG."""
    levels = np.linspace(0, 1, 2**16)
    if transfer == _HLG:
        high = (np.exp((levels - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(levels <= 0.5, levels**2 / 3, high).astype(np.float32)
    root = levels ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return (10_000 * ratio ** (1 / 0.1593017578125)).astype(np.float32)
