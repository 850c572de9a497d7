"""Divides videos into their regions, and finds the regions that share a video."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping

from bsn_jax.data.ids import match_ids, region_id, video_in
from bsn_jax.data.regions import EVERY_VIDEO, RegionSource, read_regions
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip

log = logging.getLogger(__name__)


def in_regions(clips: Mapping[str, Clip], source: RegionSource | None) -> Mapping[str, Clip]:
    """Replaces each video that has regions by a clip for each of them, named VIDEO@REGION."""
    if source is None or source == "":
        return clips
    if not any(clip.has_pictures for clip in clips.values()):
        raise InputError("`regions=` needs `videos=`.")
    by_video = read_regions(source)
    usual = by_video.pop(EVERY_VIDEO, [])
    matches = match_ids(by_video, clips)
    named = {stored: by_video[name] for name, stored in matches.items()}
    if not (named or usual):
        raise InputError(
            f"`regions=` is for the videos {some_of(by_video, 4)}, but these are "
            f"{some_of(clips, 4)}. Without a video's name, a region holds for all."
        )
    if others := [name for name in by_video if name not in matches]:
        log.info("Passed over the regions of videos that are not given: %s.", some_of(others, 4))
    if not usual and (undivided := [name for name in clips if name not in named]):
        log.warning("These videos have no regions, and are read whole: %s.", some_of(undivided))
    divided: dict[str, Clip] = {}
    for video, clip in clips.items():
        parts = {
            region_id(video, region.name): dataclasses.replace(clip, region=region)
            for region in named.get(video, usual)
        } or {video: clip}
        for name in parts.keys() & divided.keys():
            raise InputError(f"{name!r} is the id of both a video and a region. Rename one.")
        divided |= parts
    return divided


def videos_of_regions(clips: Mapping[str, Clip]) -> dict[str, str]:
    """Maps the id of each region to that of its video."""
    return {name: video_in(name) for name, clip in clips.items() if clip.region}


def on_unlabelled_regions(labelled: Iterable[str], clips: Mapping[str, Clip]) -> tuple[str, ...]:
    """Names the regions that lack labels although their video has some, as after a slip."""
    videos = videos_of_regions(clips)
    matched = set(match_ids(labelled, videos).values()) if videos else set()
    begun = {videos[name] for name in matched}
    rest = [name for name, video in videos.items() if video in begun and name not in matched]
    note = (
        f"These regions have no labels, and are left out: {some_of(rest)}. A row without times "
        "says that nothing happens in one."
    )
    return (note,) if rest else ()
