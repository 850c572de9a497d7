"""Writes frames as H.264 video, which browsers play, or sound alone, and cuts out events."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np

from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.ids import file_name, shortened
from bsn_jax.data.results.reading import Result
from bsn_jax.media.decoding import BLANK, SQUARE, Frame
from bsn_jax.media.images import Image, resized
from bsn_jax.media.sound import Sound

_TICK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1
_ID_BYTES, _LABEL_BYTES = 160, 80
"""With an event's number and the ending, they fit the 255 bytes of a file's name."""
_POINT_MARGIN = 1.0
"""A point's clip has this many seconds on each side."""
_SOUND_CODECS = {".wav": "pcm_s24le", ".flac": "flac", ".mp3": "libmp3lame"}
PLAYER_RATE = 48_000


class _SoundEncoder:
    """Adds a track to a container when its first sound comes, with that rate unless given one.

    Only WAV keeps more than two channels. For the other codecs they are mixed down to two.
    """

    def __init__(self, container: Any, codec: str, rate: int | None) -> None:
        self._container, self._codec, self._rate = container, codec, rate
        self._stream: Any = None
        self._written = 0

    def write(self, sound: Sound) -> None:
        samples, rate = sound.samples, round(sound.rate)
        if samples.shape[1] > 2 and not self._codec.startswith("pcm"):
            samples = np.stack([samples[:, side::2].mean(axis=1) for side in (0, 1)], axis=1)
        layout = f"{samples.shape[1]}c"
        if self._stream is None:
            self._stream = self._container.add_stream(
                self._codec, self._rate or rate, layout=layout
            )
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), self._written
            self._written += len(samples)
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())


@contextlib.contextmanager
def sound_writer(path: AnyPath, rate: int | None = None) -> Iterator[Callable[[Sound], None]]:
    """Opens a WAV, FLAC or MP3 file, and gives the function that appends sound, at this rate."""
    form = path.suffix[1:]
    with replacing(path) as scratch, scratch.open("wb") as file, av.open(file, "w", form) as out:
        encoder = _SoundEncoder(out, _SOUND_CODECS[path.suffix], rate)
        yield encoder.write
        encoder.close()


@contextlib.contextmanager
def video_writer(path: AnyPath, quality: int = 20) -> Iterator[Callable[..., None]]:
    """Opens an MP4 file, and gives the function that writes a frame to it.

    That function takes an image, the seconds at which it starts and ends, a `pixel_aspect`, and
    its `sound`. `quality` is x264's constant rate factor, for which lower is better.
    """
    with replacing(path) as scratch, scratch.open("wb") as file, av.open(file, "w", "mp4") as out:
        options = {"preset": "veryfast", "crf": str(quality), "bf": "0"}
        stream = out.add_stream("libx264", options=options)
        codec, last = stream.codec_context, -1
        codec.pix_fmt, codec.time_base = "yuv420p", _TICK
        # A player guesses the colours of an untagged video from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        sound_encoder = _SoundEncoder(out, "aac", PLAYER_RATE)

        def write(
            image: Image,
            start: float,
            end: float,
            pixel_aspect: Fraction = SQUARE,
            sound: Sound | None = None,
        ) -> None:
            nonlocal last
            # H.264 needs even sides.
            image = np.pad(image, [(0, side % 2) for side in image.shape[:2]] + [(0, 0)], "edge")
            if last < 0:
                codec.height, codec.width = image.shape[:2]
                codec.sample_aspect_ratio = pixel_aspect
                codec.framerate = Fraction(1 / max(end - start, 1e-3)).limit_denominator(1001)
            frame = av.VideoFrame.from_ndarray(resized(image, (codec.width, codec.height)))
            frame = frame.reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts = last = max(round(start / _TICK), last + 1)
            frame.time_base, frame.duration = _TICK, max(round((end - start) / _TICK), 1)
            if sound:  # Its track has to be there before the first packet is written.
                sound_encoder.write(sound)
            out.mux(stream.encode(frame))

        yield write
        sound_encoder.close()
        out.mux(stream.encode())


def _clip_name(video: str, number: int, label: str) -> str:
    ending = shortened(file_name(f"_{label[:60] or 'event'}"), _LABEL_BYTES)
    return f"{shortened(file_name(video), _ID_BYTES)}_{number:03}{ending}"


@contextlib.contextmanager
def _event_writer(
    folder: AnyPath, name: str, first: Frame, start: float, end: float
) -> Iterator[Callable[[Frame], None]]:
    """Gives the function that writes an event's frames: whole, or sound alone to the sample."""
    if first.pixels is BLANK:
        with sound_writer(folder / f"{name}.wav") as write_sound:

            def write(frame: Frame) -> None:
                assert frame.sound
                span = np.clip([start, end], frame.start, frame.end) - frame.start
                write_sound(frame.sound.between(*span.tolist()))

            yield write
    else:
        with video_writer(folder / f"{name}.mp4") as write_frame:
            yield lambda frame: write_frame(
                frame.rgb(None),
                *(frame.start - first.start, frame.end - first.start),
                *(frame.pixel_aspect, frame.sound),
            )


def write_event_clips(folder: AnyPath, name: str, frames: Iterable[Frame], events: Result) -> None:
    """Writes NAME_NUMBER_LABEL.mp4, or .wav for sound alone, in one pass over the frames."""
    spans = events.segments + np.outer(are_points(events.segments), [-_POINT_MARGIN, _POINT_MARGIN])
    numbered = enumerate(zip(spans.tolist(), events.labels or (), strict=True), start=1)
    waiting = collections.deque(sorted(numbered, key=lambda event: event[1][0]))
    writing: dict[contextlib.ExitStack, tuple[Callable[[Frame], None], float]] = {}

    def add(frame: Frame, file: contextlib.ExitStack) -> None:
        write, end = writing[file]
        write(frame)
        if end <= frame.end:
            file.close()
            del writing[file]

    with contextlib.ExitStack() as all_files:
        for frame in frames:
            for file in list(writing):
                add(frame, file)
            # A frame of sound may hold thousands of events, so each is closed before the next.
            while waiting and waiting[0][1][0][0] < frame.end:
                number, ((start, end), label) = waiting.popleft()
                writer = _event_writer(folder, _clip_name(name, number, label), frame, start, end)
                file = all_files.enter_context(contextlib.ExitStack())
                writing[file] = file.enter_context(writer), end
                add(frame, file)
            if not (waiting or writing):
                return
