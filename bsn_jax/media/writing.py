"""Writes frames as H.264 video, which browsers play, and cuts events out of a video."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction

import av
import numpy as np

from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.ids import file_name, shortened
from bsn_jax.data.results.reading import Result
from bsn_jax.media.decoding import SQUARE, Frame
from bsn_jax.media.images import Image, resized

_TICK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1
_ID_BYTES, _LABEL_BYTES = 160, 80
"""With an event's number and the ending, they fit the 255 bytes of a file's name."""
_POINT_MARGIN = 1.0
"""A point's clip has this many seconds on each side."""


@contextlib.contextmanager
def video_writer(path: AnyPath, quality: int = 20) -> Iterator[Callable[..., None]]:
    """Opens an MP4 file, and gives the function that writes a frame to it.

    That function takes an image, the seconds at which it starts and ends, and a `pixel_aspect`.
    `quality` is x264's constant rate factor, for which lower is better.
    """
    with replacing(path) as scratch, scratch.open("wb") as file, av.open(file, "w", "mp4") as out:
        options = {"preset": "veryfast", "crf": str(quality), "bf": "0"}
        stream = out.add_stream("libx264", options=options)
        codec, last = stream.codec_context, -1
        codec.pix_fmt, codec.time_base = "yuv420p", _TICK
        # A player guesses the colours of an untagged video from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE

        def write(image: Image, start: float, end: float, pixel_aspect: Fraction = SQUARE) -> None:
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
            out.mux(stream.encode(frame))

        yield write
        out.mux(stream.encode())


def _clip_name(video: str, number: int, label: str) -> str:
    ending = shortened(file_name(f"_{label[:60] or 'event'}"), _LABEL_BYTES)
    return f"{shortened(file_name(video), _ID_BYTES)}_{number:03}{ending}.mp4"


def write_event_clips(folder: AnyPath, name: str, frames: Iterable[Frame], events: Result) -> None:
    """Writes NAME_NUMBER_LABEL.mp4 for each event, without sound, in one pass over the frames."""
    spans = events.segments + np.outer(are_points(events.segments), [-_POINT_MARGIN, _POINT_MARGIN])
    numbered = enumerate(zip(spans.tolist(), events.labels or (), strict=True), start=1)
    waiting = collections.deque(sorted(numbered, key=lambda event: event[1][0]))
    writing: list[tuple[contextlib.ExitStack, Callable[..., None], float, float]] = []
    with contextlib.ExitStack() as all_files:
        for frame in frames:
            while waiting and waiting[0][1][0][0] < frame.end:
                number, ((_, end), label) = waiting.popleft()
                path = folder / _clip_name(name, number, label)
                file = all_files.enter_context(contextlib.ExitStack())
                writing.append((file, file.enter_context(video_writer(path)), frame.start, end))
            image = frame.rgb(None) if writing else None
            for file, write, first, end in writing:
                write(image, frame.start - first, frame.end - first, frame.pixel_aspect)
                if end <= frame.end:
                    file.close()
            writing = [entry for entry in writing if entry[-1] > frame.end]
            if not (waiting or writing):
                return
