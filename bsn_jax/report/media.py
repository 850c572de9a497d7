"""Finds or makes the file that a browser plays for each video."""

import logging
import os
import urllib.parse
from pathlib import Path
from typing import NamedTuple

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


def media_of(name: str, clip: Clip, timing: Timing, page: AnyPath, bundle: bool) -> Media:
    """Links to the video if browsers play it on our clock, or else to a small copy of it.

    The copy goes beside the page.
    """
    is_file, folder = not clip.images(), page.with_name(f"{page.stem}_videos")
    if not (is_file or has_video_extra()):
        return Media(trouble=f"A folder of frames plays only with the `video` extra. {INSTALL}")
    try:
        is_playable = is_file
        if has_video_extra():
            from bsn_jax.media.decoding import with_rate
            from bsn_jax.media.previews import plays_in_browsers, write_preview

            is_playable = plays_in_browsers(clip := with_rate(clip, timing))
        if is_playable and not bundle and isinstance(clip.path, Path) and isinstance(page, Path):
            return Media(_quoted(Path(os.path.relpath(clip.path, page.parent)).as_posix()))
        # With the stamp in its name, a copy is made only once, and replaces no other file.
        ending = clip.path.suffix if is_playable else ".mp4"
        copy = folder / f"{file_name(name[-_LONGEST_NAME:])}.{clip.stamp()[:8]}{ending}"
        if not copy.exists():
            log.info("Copying %s for the browser.", clip.path)
            if is_playable:
                copy_tree(clip.path, copy)
            else:
                write_preview(copy, clip)
    except InputError as error:
        log.warning("%s The report has no player for it.", error)
        return Media(trouble=str(error).replace(str(clip.path), clip.path.name))
    return Media(_quoted(f"{folder.name}/{copy.name}"))


def _quoted(path: str) -> str:
    return urllib.parse.quote(os.fsencode(path))
