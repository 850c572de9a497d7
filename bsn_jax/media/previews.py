"""Tells which recordings a browser can play, and writes small copies of the others."""

from collections.abc import Iterable

import av

from bsn_jax.data.files import AnyPath
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame, opened
from bsn_jax.media.writing import PLAYER_RATE, sound_writer, video_writer

_CODECS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov"), ("mp4", {"h264"}, {"aac", "mp3"})),
    ".webm": ("webm", {"vp8", "vp9"}, {"opus", "vorbis"}),
}
"""By ending: the container, and the pictures and sounds in it that every browser plays."""
_SOUND_CODECS = {".wav": {"pcm_s16le", "pcm_s24le", "pcm_f32le"}, ".flac": {"flac"}}
"""Browsers jump in these to the sample. In an MP3 they may be off by longer than an event."""
_PLAYED_RATES = range(8000, 96_001)
_LATEST_START, _LONGEST_SIDE = 0.05, 640


def plays_in_browsers(clip: Clip) -> bool:
    """Says whether browsers can play and seek the file, at the times that `read_frames` gives."""
    if not clip.has_pictures:
        with opened(clip.path, is_sound=True) as (container, stream):
            codec, ending = stream.codec_context, clip.path.suffix.lower()
            return (
                container.format.name == ending[1:]
                and codec.codec.canonical_name in _SOUND_CODECS.get(ending, ())
                and codec.sample_rate in _PLAYED_RATES
                and codec.layout.nb_channels <= 2
            )
    if clip.sound not in (None, clip.path):
        return False
    if clip.region or clip.images() or not (known := _CODECS.get(clip.path.suffix.lower())):
        return False
    form, pictures, sounds = known
    with opened(clip.path) as (container, stream):
        codec, audio = stream.codec_context, container.streams.audio
        return bool(
            form in container.format.name
            and container.duration
            and abs(container.start_time or 0) / av.time_base <= _LATEST_START
            and stream is container.streams.video[0]
            and codec.codec.canonical_name in pictures
            and codec.pix_fmt in ("yuv420p", "yuvj420p")
            and all(
                s.codec_context and s.codec_context.codec.canonical_name in sounds for s in audio
            )
        )


def write_preview(path: AnyPath, frames: Iterable[Frame]) -> None:
    """Writes a small H.264 copy in which every frame keeps its time, or sound alone as FLAC."""
    if path.suffix == ".flac":
        with sound_writer(path, PLAYER_RATE) as write_sound:
            for sound in filter(None, (frame.sound for frame in frames)):
                write_sound(sound)
        return
    size = None
    with video_writer(path, quality=26) as write:
        for frame in frames:
            if not size:
                height, width, _ = frame.rgb(None).shape
                scale = min(_LONGEST_SIDE / max(height, width), 1)
                size = max(round(scale * width), 1), max(round(scale * height), 1)
            write(frame.rgb(size), frame.start, frame.end, frame.pixel_aspect, frame.sound)
