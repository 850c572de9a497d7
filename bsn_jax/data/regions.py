"""Regions: the cages or arenas of a picture, each of which is a recording named VIDEO@REGION."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from bsn_jax.data.annotations.columns import REGION_COLUMNS, VIDEO_COLUMNS
from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.boxes import CORNER_ALIASES, CORNERS
from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.data.ids import REGION_MARK, match_ids, video_in
from bsn_jax.data.tables import read_table
from bsn_jax.errors import InputError, blamed_on, some_of

RegionSource = PathName | Mapping[str, Any]
"""A table's path, or a mapping of region → (x0, y0, x1, y1), or of video → such a mapping."""
EVERY_VIDEO = ""
_OTHER_NAMES = ["arena", "cage", "well", "roi", "name"]
_ALIASES = {
    "region": [*REGION_COLUMNS, *_OTHER_NAMES],
    "video": [name for name in VIDEO_COLUMNS if name not in ("id", "name")],
    **CORNER_ALIASES,
}


class Region(NamedTuple):
    name: str
    box: tuple[int, int, int, int]
    """The left, top, right and bottom edges, in pixels of the upright picture."""
    table: AnyPath | None = None
    """The file that it was read from."""


def read_regions(source: RegionSource) -> dict[str, list[Region]]:
    """Reads the regions by video. Those under `EVERY_VIDEO` are for videos that have no others."""
    path = None if isinstance(source, Mapping) else as_path(source)
    rows = _rows_of_mapping(source) if isinstance(source, Mapping) else _rows_of_table(source)
    if not rows:
        raise InputError(f"{path or '`regions=`'} holds no regions.")
    by_video: dict[str, list[Region]] = {}
    for place, video, name, corners in rows:
        with blamed_on(place):
            region = Region(_checked_name(name), _checked_box(corners), path)
            regions = by_video.setdefault(video, [])
            if region.name.casefold() in (other.name.casefold() for other in regions):
                raise InputError(
                    f"the region {region.name!r} is given twice. Rename one or, if they are in "
                    "different videos, name each one's video."
                )
            regions.append(region)
    return by_video


def check_regions_agree(
    named: Collection[str], ids: Collection[str], what: str, rows: str = "labels"
) -> None:
    """Refuses a `named` video that is not among the `ids` only because one side lacks regions.

    The message calls the owners of those two `rows` and `what`.
    """
    if not any(REGION_MARK in name for name in (*named, *ids)):
        return
    matches = match_ids(named, ids)
    unmatched = [name for name in named if name not in matches]
    if pair := _video_and_its_regions(unmatched, ids):
        video, regions = pair
        raise InputError(
            f"Some {rows} of {video!r} name no region, but among the {what} it has regions: "
            f"{some_of(regions)}. Name each row's region in its id, as in {regions[0]!r}, or in a "
            "column `region`, or in one that `columns={'region': 'NAME'}` names."
        )
    if pair := _video_and_its_regions(sorted(set(ids) - set(matches.values())), unmatched):
        video, regions = pair
        raise InputError(
            f"The {rows} of {some_of(regions)} name regions, but among the {what} {video!r} has "
            "none. Give `regions=` wherever that video is read. If a column `region` means "
            "something else, pass over it with `columns={'region': ''}`."
        )


def _video_and_its_regions(videos: list[str], ids: Collection[str]) -> tuple[str, list[str]] | None:
    """Finds one of the videos that some of the ids are regions of."""
    of_regions = [name for name in ids if video_in(name) != name]
    for video, stored in match_ids(videos, map(video_in, of_regions)).items():
        return video, [name for name in of_regions if video_in(name) == stored]
    return None


class _Row(NamedTuple):
    place: str
    video: str
    name: Any
    corners: Any


def _rows_of_table(path: PathName) -> list[_Row]:
    table = read_table(as_path(path), ["region", *CORNERS], _ALIASES)
    places = (f"{table.origin}, line {number}" for number in table.line_numbers)
    corners = np.stack([table.numbers(name) for name in CORNERS], axis=1)
    return list(map(_Row, places, table.cells("video"), table.text("region"), corners))


def _rows_of_mapping(source: Mapping[str, Any]) -> list[_Row]:
    rows = []
    for key, value in source.items():
        video, boxes = (key, value) if isinstance(value, Mapping) else (EVERY_VIDEO, {key: value})
        rows += [_Row(f"`regions=`, {name!r}", str(video), name, boxes[name]) for name in boxes]
    return rows


def _checked_name(given: Any) -> str:
    if not (name := parse_label(given)) or set(name) & {REGION_MARK, "/", "\\"}:
        raise InputError(
            f"a region needs a name without {REGION_MARK} or a slash, not {name!r}, since that "
            "becomes a part of ids."
        )
    return name


def _checked_box(given: Any) -> tuple[int, int, int, int]:
    try:
        corners = [float(edge) for edge in given]
        x0, y0, x1, y1 = map(round, corners)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"a box is four numbers, x0, y0, x1 and y1, not {given!r}.") from None
    if min(corners) >= 0 and 0 < max(corners) <= 1:
        raise InputError("the corners look like shares of the picture. Give them in pixels.")
    if x1 <= x0 or y1 <= y0:
        raise InputError(
            f"the box {x0}, {y0}, {x1}, {y1} is empty. x0, y0 is its top left corner, and x1, y1 "
            "its bottom right one, not a width and a height."
        )
    if min(x0, y0) < 0:
        raise InputError(f"the corner {x0}, {y0} lies outside the picture, which begins at 0, 0.")
    return x0, y0, x1, y1
