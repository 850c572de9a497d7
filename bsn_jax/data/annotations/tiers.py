"""Tiers, which are the parallel tracks of labels in ELAN, Praat and Bento."""

import re
from collections.abc import Mapping, Sequence

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.partial import MARKER
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.timing import UNKNOWN, Timing
from bsn_jax.errors import InputError, some_of

Row = tuple[float, float, str]
_PLAIN_NAME = re.compile(r"default|(point )?events( \d+)?")


def choose(
    file: AnnotationFile, sizes: Mapping[str, int], dependent: Sequence[str] = ()
) -> list[str]:
    """Returns the tier chosen for the labels, or else all filled tiers that depend on no other."""
    if (chosen := file.context.columns.get("label")) and chosen in sizes:
        file.context.used_roles.add("label")
        return [name for name in sizes if name == chosen or MARKER.fullmatch(name)]
    if chosen and not any(map(_PLAIN_NAME.fullmatch, sizes)):
        raise InputError(f"{file.path} has no tier {chosen!r}. It has: {some_of(sizes, 30)}.")
    filled = [name for name, size in sizes.items() if size]
    read = [name for name in filled if name not in dependent]
    if len(filled) > 1 and not all(map(_PLAIN_NAME.fullmatch, filled)):
        rest = some_of((name for name in filled if name in dependent), 30)
        file.note(
            f"Read the tiers {some_of(read, 30)}{rest and f', and passed over {rest}'}. "
            "`columns={'label': 'TIER'}` reads one alone."
        )
    return read


def label_or_tier(label: str, tier: str) -> str:
    """Fills in an empty label, as people leave it who keep a tier for each class."""
    return label.strip() or ("" if _PLAIN_NAME.fullmatch(tier) else tier)


def joined(file: AnnotationFile, tiers: Mapping[str, list[Row]], timing: Timing = UNKNOWN) -> Video:
    """Makes the video that the file is named after, from the rows of these tiers."""
    video = file.own_video((row for rows in tiers.values() for row in rows), timing)
    return video.with_details(name for name, rows in tiers.items() for _ in rows)


def plain_name(index: int) -> str:
    """Names the written tier with this index from 0."""
    return f"events {index + 1}" if index else "events"


def without_overlaps(rows: list[Row]) -> list[list[int]]:
    """Spreads the indices of sorted rows over the fewest tiers in which none overlap."""
    tiers: list[list[int]] = [[]]
    for number, (start, _, _) in enumerate(rows):
        free = next((t for t in tiers if not t or rows[t[-1]][0] < start >= rows[t[-1]][1]), None)
        if free is None:
            tiers.append(free := [])
        free.append(number)
    return tiers
