"""`RegionPixels`: one region of a frame, which its readers take for the whole picture."""

from bsn_jax.data.regions import Region
from bsn_jax.errors import InputError
from bsn_jax.media.images import Image, Size
from bsn_jax.media.pixels import Box, Grey, Pixels, size_of


class RegionPixels(Pixels):
    """The pixels of a region. `origin` names its video in a message."""

    def __init__(self, whole: Pixels, region: Region, origin: object) -> None:
        (width, height), (_, _, right, bottom) = whole.size, region.box
        if right > width or bottom > height:
            raise InputError(
                f"The region {region.name!r} reaches to {right}, {bottom}, but the upright picture "
                f"of {origin} is {width} × {height} pixels."
            )
        self._whole, self._box = whole, region.box

    @property
    def size(self) -> Size:
        return size_of(self._box)

    def rgb(self, size: Size | None = None, box: Box | None = None) -> Image:
        return self._whole.rgb(size, self._in_whole(box))

    def grey(self, size: Size, box: Box | None = None) -> Grey:
        return self._whole.grey(size, self._in_whole(box))

    def _in_whole(self, box: Box | None) -> Box:
        (left, top, _, _), (x0, y0, x1, y1) = self._box, box or (0, 0, *self.size)
        return left + x0, top + y0, left + x1, top + y1
