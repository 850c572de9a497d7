"""Finds or makes the file that a browser plays for each video."""

import logging
import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from bsn_jax.data.files import AnyPath, copy_tree
from bsn_jax.data.ids import file_name
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.media.clips import INSTALL, Clip, has_video_extra

log = logging.getLogger(__name__)

_LONGEST_NAME = 48
"""A copy's name keeps this many characters of the id, each of up to 4 bytes."""


class Media(NamedTuple):
    link: str | None = None
    """The link is relative, so that the report and its videos can move together."""
    trouble: str | None = None
    plays: Literal["pictures", "sound", "both"] | None = None


def media_of(
    clips: Mapping[str, Clip], timing: Timing, page: AnyPath, bundle: bool
) -> dict[str, Media]:
    """Links to a video if browsers play it on our clock, or else to a small copy of it.

    `clips` holds that video, or its regions, of which each gets a copy. Copies go beside the page.
    """
    clip, folder = next(iter(clips.values())), page.with_name(f"{page.stem}_videos")
    is_playable = not (clip.images() or clip.region)
    plain = Media(plays="sound" if not clip.has_pictures else "both" if clip.sound else "pictures")
    if not (is_playable or has_video_extra()):
        what = "A region" if clip.region else "A folder of frames"
        return dict.fromkeys(
            clips, Media(trouble=f"{what} plays only with the `video` extra. {INSTALL}")
        )
    try:
        if has_video_extra():
            from bsn_jax.media.decoding import with_rate
            from bsn_jax.media.previews import plays_in_browsers, write_preview
            from bsn_jax.media.sharing import map_together

            clips = {name: with_rate(part, timing) for name, part in clips.items()}
            is_playable = plays_in_browsers(clip)
        if is_playable and not bundle and isinstance(clip.path, Path) and isinstance(page, Path):
            link = Path(os.path.relpath(clip.path, page.parent)).as_posix()
            return dict.fromkeys(clips, plain._replace(link=_quoted(link)))
        # With the stamp in its name, a copy is made only once, and replaces no other file.
        ending = clip.path.suffix if is_playable else ".mp4" if clip.has_pictures else ".flac"
        copies = {
            name: folder / f"{file_name(name[-_LONGEST_NAME:])}.{part.stamp()[:8]}{ending}"
            for name, part in clips.items()
        }
        if missing := [name for name, copy in copies.items() if not copy.exists()]:
            log.info("Copying %s for the browser.", clip.path)
            if is_playable:
                copy_tree(clip.path, copies[missing[0]])
            else:
                parts = [clips[name] for name in missing]
                map_together(parts, lambda i, frames: write_preview(copies[missing[i]], frames))
    except InputError as error:
        log.warning("%s The report has no player for it.", error)
        return dict.fromkeys(
            clips, Media(trouble=str(error).replace(str(clip.path), clip.path.name))
        )
    return {
        name: plain._replace(link=_quoted(f"{folder.name}/{copy.name}"))
        for name, copy in copies.items()
    }


def _quoted(path: str) -> str:
    return urllib.parse.quote(os.fsencode(path))
