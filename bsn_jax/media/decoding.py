"""Reads frames with their times, from a file, a folder of images or a live stream.

If a clip has sound, each frame carries what plays while it is shown. Sound alone comes as blank
frames of a few seconds, so that everything that handles frames handles sound too.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from bsn_jax.data.files import AnyPath
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, Picture
from bsn_jax.media.conversion import Converter
from bsn_jax.media.cropping import RegionPixels
from bsn_jax.media.damage import TOLERATED_SECONDS, DamageLedger, declared_seconds, decoded
from bsn_jax.media.images import Image, Size, read_image
from bsn_jax.media.live import LiveSound, intact_pictures
from bsn_jax.media.pipes import Pipe, opened_pipe
from bsn_jax.media.pixels import ImagePixels, Pixels, VideoPixels, size_of
from bsn_jax.media.sound import Sound
from bsn_jax.media.sound_tracks import PIECE_SECONDS, SoundTrack

log = logging.getLogger(__name__)

SQUARE = Fraction(1)
BLANK = ImagePixels(np.zeros((1, 1, 3), np.uint8))
_LONGEST_LAST_FRAME = 3600
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
"""Cameras write tags that are not UTF-8. PyAV 18 fails on them unless it is told not to."""


class Frame(NamedTuple):
    """A picture that is shown from `start` to `end`, in seconds on a player's clock.

    If its clip declares a speed, they are seconds of real time.
    """

    start: float
    end: float
    pixels: Pixels
    pixel_aspect: Fraction = SQUARE
    """A pixel's width over its height, as a player shows it."""
    sound: Sound | None = None

    def rgb(self, size: Size | None) -> Image:
        """Converts the frame at this size, or unscaled for None. Until then it costs nothing."""
        return self.pixels.rgb(size)


class Stretch(NamedTuple):
    """A part of a video without gaps. Its frames' times count from its `start`."""

    start: float
    frames: Iterator[Frame]


def read_frames(clip: Clip) -> Iterator[Frame]:
    """Yields a video's frames, of which there is at least one. Each ends where the next starts."""
    with contextlib.closing(_stored_frames(clip)) as frames:
        for frame in frames:
            yield _as_declared(frame, clip)


def read_sound(clip: Clip) -> Iterator[Sound]:
    """Yields the sound of a clip that has some, in parts, and decodes no pictures."""
    assert clip.sound
    alone = Clip(clip.sound, speed=clip.speed, sound=clip.sound, has_pictures=False)
    return (frame.sound for frame in read_frames(alone) if frame.sound)


def in_region(frame: Frame, clip: Clip) -> Frame:
    """Narrows a frame of the whole video to the clip's region, if it has one."""
    if not clip.region:
        return frame
    return frame._replace(pixels=RegionPixels(frame.pixels, clip.region, clip.path))


def _as_declared(frame: Frame, clip: Clip) -> Frame:
    """Applies the clip's speed and its region."""
    if clip.speed != 1:
        start, end = (round(time * clip.speed, 9) for time in (frame.start, frame.end))
        sound = frame.sound and frame.sound._replace(rate=frame.sound.rate / clip.speed)
        frame = frame._replace(start=start, end=end, sound=sound)
    return in_region(frame, clip)


def _stored_frames(clip: Clip) -> Generator[Frame, None, None]:
    if clip.is_piped:  # The picture before a gap stands still in it.
        frames = filter(None, _live_frames(clip))
        start, last = 0.0, next(frames)
        for frame in frames:
            yield _shown_between(last, start, frame.start)
            start, last = frame.start, frame
        yield _shown_between(last, start, last.end)
    elif not clip.sound:
        yield from _silent_frames(clip)
    elif not clip.sound.exists():
        raise InputError(f"`audio=` has no sound for {clip.path}. Give its file the same name.")
    else:
        with opened(clip.sound, is_sound=True) as (container, stream):
            track = SoundTrack(clip.sound, container, stream)
            if clip.has_pictures:
                yield from _with_sound(clip, _silent_frames(clip), track)
            else:
                yield from filter(None, _blank_frames(track))


def _shown_between(frame: Frame, start: float, end: float) -> Frame:
    sound = frame.sound
    if sound and (start, end) != frame[:2]:
        sound = sound.between(start - frame.start, end - frame.start)
    return frame._replace(start=start, end=end, sound=sound)


def _silent_frames(clip: Clip) -> Iterator[Frame]:
    if images := clip.images():
        yield from _image_frames(clip, images)
    else:
        with opened(clip.path) as (container, stream):
            yield from _video_frames(clip, container, stream)


def _with_sound(clip: Clip, frames: Iterator[Frame], track: SoundTrack) -> Iterator[Frame]:
    """Gives each frame its sound. The recording ends with its pictures."""
    pieces, tape = track.pieces(), track.tape
    for frame in frames:
        parts: list[Sound] = []
        now = frame.start
        while now < frame.end or not parts:  # A picture may stand still for longer than a tape.
            start, now = now, min(now + PIECE_SECONDS, frame.end)
            while tape.reached < now and (piece := next(pieces, None)):
                tape.add(piece)
            parts.append(tape.cut(start, now))
        yield frame._replace(sound=Sound.joined(parts))
    for piece in pieces:
        tape.add(piece)
    if abs(tape.reached - frame.end) > TOLERATED_SECONDS:
        message = (
            "%s has %.1f s of pictures and %.1f s of sound. It is read as far as the pictures."
        )
        log.warning(message, clip.path, frame.end, tape.reached)


def _blank_frames(track: SoundTrack) -> Iterator[Frame | None]:
    """Yields sound alone, and None after each stretch. In a file, a gap is only silent."""
    now, tape = 0.0, track.tape
    try:
        for piece in track.pieces():
            if track.is_live and piece.time - now > TOLERATED_SECONDS:
                log.warning("The stream has a gap from %.1f to %.1f s.", now, piece.time)
                yield None
                now = piece.time
            tape.add(piece)
            while now < tape.reached:
                start, now = now, min(now + 2 * PIECE_SECONDS, tape.reached)
                yield Frame(start, now, BLANK, sound=tape.cut(start, now))
    except Exception:
        yield None  # The events that were pending come before the error.
        raise
    yield None


def read_stretches(clip: Clip) -> Iterator[Stretch]:
    """Yields the intact parts of a live stream, or the whole of another video. Read each in turn.

    If a live stream fails, its last stretch ends as usual, and the error comes after it.
    """
    if not clip.is_piped:
        yield Stretch(0.0, read_frames(clip))
        return
    live = (frame and _as_declared(frame, clip) for frame in _live_frames(clip))
    for first in filter(None, live):
        yield Stretch(first.start, _from_zero(first, live))


def _from_zero(first: Frame, live: Iterator[Frame | None]) -> Iterator[Frame]:
    frame: Frame | None = first
    while frame:
        start, end = (round(time - first.start, 9) for time in (frame.start, frame.end))
        yield frame._replace(start=start, end=end)
        frame = next(live)


def declared_timing(clip: Clip) -> Timing:
    """Returns the duration and the frame rate in a video's header, as far as it has them."""
    if not (clip.images() or clip.is_piped):
        opening = opened(clip.path, is_sound=not clip.has_pictures)
        with contextlib.suppress(InputError), opening as (container, stream):
            fps = _declared_rate(container, stream) if clip.has_pictures else None
            return Timing(declared_seconds(container) or None, fps)
    return Timing()


def declared_sample_rate(clip: Clip) -> int | None:
    """Returns the samples in a second of a clip's sound, if it has some that can be read now."""
    if clip.sound and not clip.is_piped:
        with contextlib.suppress(InputError), opened(clip.sound, is_sound=True) as (_, stream):
            return int(stream.codec_context.sample_rate) or None
    return None


def declared_size(clip: Clip) -> Size:
    """Returns the sides of the stored pictures, which a player may still turn upright."""
    if clip.region:
        return size_of(clip.region.box)
    if images := clip.images():
        height, width, _ = read_image(images[0]).shape
        return width, height
    if clip.is_piped:
        raise InputError("A live stream can be read only once.")
    with opened(clip.path) as (_, stream):
        return stream.codec_context.width, stream.codec_context.height


def with_rate(clip: Clip, timing: Timing) -> Clip:
    """Gives the rate of `timing` to images and raw streams, which have no times."""
    if images := clip.images():
        fps = timing.fps or (timing.duration and len(images) / timing.duration)
        return dataclasses.replace(clip, fps=fps)
    if clip.is_piped:
        return dataclasses.replace(clip, fps=timing.fps)
    if timing.fps and clip.has_pictures:
        with opened(clip.path) as (container, _):
            return dataclasses.replace(clip, fps=timing.fps) if _is_raw(container) else clip
    return clip


@contextlib.contextmanager
def opened(
    path: AnyPath, pipe: Pipe | None = None, is_sound: bool = False
) -> Iterator[tuple[Any, Any]]:
    """Opens a file or its `pipe`, and gives its container and its track of pictures or sound."""
    try:
        # Through a file object and with no protocols, a playlist cannot lead to other files.
        options = {"protocol_whitelist": "none"}
        with (
            contextlib.nullcontext(pipe) if pipe else path.open("rb") as file,
            av.open(file, "r", container_options=options, **_LENIENT_TAGS) as container,
        ):
            yield container, _played_track(path, container, is_sound)
    except (av.FFmpegError, OSError) as error:
        if pipe and not pipe.position:
            raise InputError(f"{path} is empty. A live stream can be read only once.") from None
        kind = "sound" if is_sound else "video"
        raise InputError(
            f"Cannot decode {path}: {error.strerror}. It is damaged, or no {kind}."
        ) from None


def _played_track(path: AnyPath, container: Any, is_sound: bool) -> Any:
    """Finds the track of pictures, or of sound, that a player chooses."""
    cover_art, default = av.stream.Disposition.attached_pic, av.stream.Disposition.default
    streams = container.streams.audio if is_sound else container.streams.video
    streams = [stream for stream in streams if not stream.disposition & cover_art]
    stream = min(streams, key=lambda s: not s.disposition & default, default=None)
    if not stream or not stream.codec_context:
        kind = "sound" if is_sound else "video"
        hint = " For its sound, give `audio=`." if container.streams.audio and not is_sound else ""
        raise InputError(f"{path} has no {kind} track that can be decoded.{hint}")
    # For the short frames of sound, threads cost more than they save.
    stream.codec_context.thread_type = "NONE" if is_sound else "AUTO"
    return stream


def _is_raw(container: Any) -> bool:
    return bool(container.format.flags & av.format.Flags.no_timestamps.value)


def _declared_rate(container: Any, stream: Any) -> float | None:
    """Returns the frame rate. For a raw stream it asks the codec, as FFmpeg guesses a constant."""
    rates = [stream.guessed_rate, stream.average_rate]
    rate = stream.codec_context.framerate if _is_raw(container) else next(filter(None, rates), None)
    return float(rate) if rate else None


def _image_frames(clip: Clip, images: list[Picture]) -> Iterator[Frame]:
    if not clip.fps:
        raise InputError(f"{clip.path} is made of images, which have no times. Give `fps=`.")
    for index, path in enumerate(images):
        yield Frame(*Timing(fps=clip.fps).frame_span(index), ImagePixels(path))


def _frame_step(clip: Clip, container: Any, stream: Any) -> float:
    """Returns the usual seconds from one frame to the next."""
    rate = _declared_rate(container, stream)
    if _is_raw(container) and not (rate := clip.fps or rate):
        raise InputError(f"{clip.path} is a raw stream, which has no times. Give `fps=`.")
    return 1 / (rate or 25)


def _pixel_aspect(stream: Any, convert: Converter) -> Fraction:
    return Fraction(stream.sample_aspect_ratio or 1) ** (-1 if convert.swaps_axes else 1)


def _video_frames(clip: Clip, container: Any, stream: Any) -> Iterator[Frame]:
    is_raw, step = _is_raw(container), _frame_step(clip, container, stream)
    ledger = DamageLedger(clip.path, container, stream)
    # AVI stores only when a packet is decoded, and B-frames make each picture come out later.
    is_avi = container.format.name == "avi"
    tick, last, was_corrupt = float(stream.time_base), None, False
    for index, picture in enumerate(decoded(container, stream, ledger)):
        stamp = picture.dts if is_avi else picture.best_effort_timestamp
        delay = stream.codec_context.reorder_depth * step if is_avi else 0
        time = index * step if is_raw else None if stamp is None else stamp * tick - delay
        if not last:
            convert = Converter(clip.path, picture)
            aspect = _pixel_aspect(stream, convert)
            # The sound may start before the picture, and a player's clock starts with it.
            origin = min(time or 0, (container.start_time or 0) / av.time_base)
            start = 0.0
        else:
            start = last.end if time is None else round(time - origin, 9)
            if start < last.start - TOLERATED_SECONDS:  # Recordings that were joined start again.
                origin, start = origin + start - last.end, last.end
            start = max(start, last.start)
            lengths = last.end - last.start, start - last.start
            ledger.add_frame(origin + last.start, *lengths, was_corrupt)
            yield last._replace(end=start)
        length = picture.duration * tick if picture.duration and not is_raw else step
        end = round(start + min(length, _LONGEST_LAST_FRAME), 9)
        last, was_corrupt = (
            Frame(start, end, VideoPixels(picture, convert), aspect),
            picture.is_corrupt,
        )
    if not last:
        raise InputError(f"{clip.path} has no frames that can be decoded.")
    ledger.close(origin + last.end)
    yield last


def _live_frames(clip: Clip) -> Iterator[Frame | None]:
    """Yields a live stream's intact frames, with None after each stretch of them."""
    convert, path = None, clip.path
    with (
        opened_pipe(path) as pipe,
        opened(path, pipe, not clip.has_pictures) as (container, stream),
    ):
        if not clip.has_pictures:
            yield from _blank_frames(SoundTrack(path, container, stream, is_live=True))
            return
        timing = _frame_step(clip, container, stream), _is_raw(container)
        track = (
            LiveSound(container, stream, _played_track(path, container, True))
            if clip.sound
            else None
        )
        pictures = intact_pictures(
            path, pipe, container, stream, *timing, track.take if track else None
        )
        for pair in track.along(pictures) if track else (p and (p, None) for p in pictures):
            if not pair:
                yield None
                continue
            shown, sound = pair
            convert = convert or Converter(clip.path, shown.picture)
            pixels = VideoPixels(shown.picture, convert)
            yield Frame(shown.start, shown.end, pixels, _pixel_aspect(stream, convert), sound)
        if not convert:
            raise InputError(f"{clip.path} has no frames that can be decoded.")
