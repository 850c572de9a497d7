"""Finds recordings: videos, files of sound, or videos that are paired with their sound by id."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

from bsn_jax.data.files import AnyPath, PathName, as_path, files_under
from bsn_jax.data.ids import SOUND_ENDINGS, VIDEO_ENDINGS, file_name, match_ids
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, as_clip, as_clips, clips_by_id, log_unread

log = logging.getLogger(__name__)

PathNames = PathName | Sequence[PathName]


def find_recordings(videos: PathNames | None, audio: PathNames | None) -> dict[str, Clip]:
    """Returns the clips under these paths, by id. With both, the videos decide the ids.

    A video that lacks its sound is still listed, and is refused when it is read.
    """
    clips = as_clips(videos) if videos else {}
    if not audio:
        return clips
    paths = [*map(as_path, [audio] if isinstance(audio, str | os.PathLike) else audio)]
    sounds = {name: c.path for name, c in clips_by_id(paths, _sounds_named, "audio").items()}
    if not clips:
        return {name: _joined(None, path) for name, path in sounds.items()}
    pairs = match_ids(clips, sounds)
    if len(clips) == len(sounds) == 1 and not paths[0].is_dir():
        pairs = dict(zip(clips, sounds, strict=True))
    if not pairs:
        raise InputError(
            f"`audio=` has the sound of {some_of(sounds, 4)}, but the videos are "
            f"{some_of(clips, 4)}. Give the files of a pair the same name."
        )
    if rest := sorted(sounds.keys() - set(pairs.values())):
        log.info("Passed over the sound of videos that are not given: %s.", some_of(rest, 4))
    return {
        name: _joined(clip, sounds[pairs[name]] if name in pairs else paths[0] / file_name(name))
        for name, clip in clips.items()
    }


def videos_and_audio(recording: Any, audio: PathName | None) -> tuple[Any, PathName | None]:
    """Takes a path that stands for a video as sound, if its ending says so and it comes alone."""
    is_sound = isinstance(recording, str | os.PathLike) and _is_sound(as_path(recording))
    return (None, recording) if is_sound and not audio else (recording, audio)


def as_recording(video: Any, audio: PathName | None, fps: float | None = None) -> Clip:
    """Makes one clip from what `as_clip` takes, from the path of its sound, or from both."""
    video, audio = videos_and_audio(video, audio)
    if not audio:
        return as_clip(video, fps)
    return _joined(None if video is None else as_clip(video, fps), as_path(audio))


def _joined(pictures: Clip | None, sound: AnyPath) -> Clip:
    alone = Clip(sound, sound=sound, has_pictures=False)
    if not pictures:
        return alone
    if (pictures.is_piped or alone.is_piped) and sound != pictures.path:
        raise InputError(
            "Live pictures and sound have to come in one stream. Give it as both `videos=` and "
            "`audio=`."
        )
    is_same = not pictures.frames and sound.resolve() == pictures.path.resolve()
    return dataclasses.replace(pictures, sound=pictures.path if is_same else sound)


def _sounds_named(path: AnyPath) -> list[tuple[str, Clip]]:
    """Lists the files of sound, and the videos that have no such file of their name beside them."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path} to read sound from.")
    if not path.is_dir():
        return [(path.stem, Clip(path))]
    files = list(files_under(path))
    sounds = [file for file in files if _is_sound(file)]
    taken = {file.with_suffix("") for file in sounds}
    videos = [file for file in files if file.suffix.lower() in VIDEO_ENDINGS]
    if not (found := sounds + [file for file in videos if file.with_suffix("") not in taken]):
        raise InputError(
            f"{path} holds no sound: expected videos, or files that end in "
            f"{', '.join(SOUND_ENDINGS)}."
        )
    log_unread(path, {*sounds, *videos})
    return [(file.stem, Clip(file)) for file in sorted(found, key=str)]


def _is_sound(path: AnyPath) -> bool:
    return path.suffix.lower() in SOUND_ENDINGS
