"""WebVTT and SRT: a cue for each event, whose text is the label and, for results, the score.

Players don't show a cue without a length. So a point's cue lasts a second, and begins with a mark.
"""

import dataclasses
import html
import re
from collections.abc import Iterable, Iterator

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.tables import parse_number
from bsn_jax.errors import InputError

RESULTS_FORM = begins_like(r"WEBVTT\n\Z|(WEBVTT\n|1)\n\S+ --> \S+\n.+ \(\d+\.\d\d\)\n")
"""The cues of real subtitles don't end in a score."""
_NO_LABEL = "proposal"
_POINT_MARK, _POINT_SECONDS = "◆", 1
# Word processors shorten the arrow.
_TIMES = re.compile(
    r"^[ \t]*(?=\S+?[ \t]*-->|\d+:\d\d:)(\S+?)[ \t]*[-–—]+>[ \t]*(\S*).*", re.MULTILINE
)
_SRT_START = re.compile(r"\s*\d+[ \t]*\n\s*\d+:\S+ *-->")
_SRT_COUNTER = re.compile(r"\n[ \t]*\d+\s*\Z")
_SRT_MARKUP = re.compile(r"</?([ibus]|font)( [^<>]*)?>|\{\\[^{}]*\}", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w+;")
_SCORE = re.compile(r" \((\d+\.\d\d)\)\s*$")


def recognises(file: AnnotationFile) -> bool:
    return _is_webvtt(file) or file.suffix == ".srt" or bool(_SRT_START.match(file.text))


def _is_webvtt(file: AnnotationFile) -> bool:
    return file.text.lstrip().startswith("WEBVTT")


def read(file: AnnotationFile) -> list[Video]:
    rows, scores = [], []
    for start, end, text in _cues(file):
        if text.lstrip().startswith(_POINT_MARK):
            end, text = start, text.lstrip().removeprefix(_POINT_MARK)
        scores.append(float(score[1]) if (score := _SCORE.search(text)) else np.nan)
        label = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _SCORE.sub("", text).strip())
        rows.append((start, end, "" if label == _NO_LABEL and score else label))
    video = file.own_video(rows)
    return [
        video if np.isnan(scores).all() else dataclasses.replace(video, scores=np.array(scores))
    ]


def _cues(file: AnnotationFile) -> Iterator[tuple[float, float, str]]:
    """Yields each cue's start, its end, and its text without markup."""
    before, *parts = _TIMES.split(file.text)
    is_webvtt, is_numbered = _is_webvtt(file), before.strip()[-1:].isdecimal()
    if before.strip() and not (parts or is_webvtt):
        raise InputError(f"{file.path} has no line of times, as in 00:00:01,200 --> 00:00:03,400.")
    for index in range(0, len(parts), 3):
        first, last, text = parts[index : index + 3]
        start, end = (parse_number(time.replace(",", ".")) for time in (first, last))
        if not start <= end:
            raise InputError(
                f"{file.path}: {f'{first} --> {last}'!r} is not a start and then an end, each as "
                "hours:minutes:seconds."
            )
        if is_webvtt:  # Notes and the next cue's name come after an empty line.
            yield start, end, re.sub("<[^<>]*>", "", re.split(r"\n\s*\n", text)[0])
        else:
            has_counter = is_numbered and index + 3 < len(parts)
            yield (
                start,
                end,
                _SRT_MARKUP.sub("", _SRT_COUNTER.sub("", text) if has_counter else text),
            )


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    [video], is_srt = videos, path.suffix.lower() == ".srt"
    with writing_text(path) as file:
        file.write("" if is_srt else "WEBVTT\n")
        ordered = sorted(enumerate(video.rows()), key=lambda pair: pair[1])
        for number, (row, (start, end, label)) in enumerate(ordered, start=1):
            text = _escaped(label, is_srt)
            if (score := video.score(row)) is not None:
                text = f"{text or _NO_LABEL} ({score:.2f})"
            if start == end:
                end, text = start + _POINT_SECONDS, f"{_POINT_MARK} {text}".rstrip()
            first = round(start * 1000)
            times = f"{_clock(first)} --> {_clock(max(round(end * 1000), first + 1))}"
            file.write(
                f"{number}\n{times.replace('.', ',')}\n{text}\n\n"
                if is_srt
                else f"\n{times}\n{text}\n"
            )


def _escaped(label: str, is_srt: bool) -> str:
    """Keeps a label from passing for markup, times, a score or a point.

    Some players show the escapes in SRT, so there only a label that needs them has them.
    """
    if not is_srt or any(form.search(label) for form in (_SRT_MARKUP, _ENTITY, _TIMES)):
        label = html.escape(label, quote=False).replace("{\\", "&#123;\\")
    label = re.sub(f"^{_POINT_MARK}", f"&#{ord(_POINT_MARK)};", label)
    return label.replace("(", "&#40;") if _SCORE.search(label) else label


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(max(milliseconds, 0), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"
