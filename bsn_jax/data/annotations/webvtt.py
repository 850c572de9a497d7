"""WebVTT: a cue for each segment, whose text is the label and, for results, the score."""

import dataclasses
import html
import re
from collections.abc import Iterable

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.tables import parse_number

RESULTS_FORM = begins_like(r"WEBVTT\n(\Z|\n\S+ --> \S+\n.+ \(\d+\.\d\d\)\n)")
"""Subtitles are WebVTT too, but their cues don't end in a score."""
_NO_LABEL = "proposal"
_CUE = re.compile(r"^ *(\S+?) *--> *(\S+).*((?:\n(?!.*-->).*\S.*)*)", re.MULTILINE)
_SCORE = re.compile(r" \((\d+\.\d\d)\)\s*$")


def recognises(file: AnnotationFile) -> bool:
    return file.text.lstrip().startswith("WEBVTT")


def read(file: AnnotationFile) -> list[Video]:
    rows, scores = [], []
    for start, end, text in _CUE.findall(file.text):
        scores.append(float(score[1]) if (score := _SCORE.search(text)) else np.nan)
        label = re.sub("<[^<>]*>", "", _SCORE.sub("", text)).strip()
        times = (parse_number(time.replace(",", ".")) for time in (start, end))
        rows.append((*times, "" if label == _NO_LABEL and score else html.unescape(label)))
    video = file.own_video(rows)
    return [
        video if np.isnan(scores).all() else dataclasses.replace(video, scores=np.array(scores))
    ]


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    with writing_text(path) as file:
        file.write("WEBVTT\n")
        for video in videos:
            for row, (start, end, label) in sorted(enumerate(video.rows()), key=lambda r: r[1]):
                # A bracket in a label must not pass for a score.
                text = html.escape(label, quote=False)
                text = text.replace("(", "&#40;") if _SCORE.search(text) else text
                if (score := video.score(row)) is not None:
                    text = f"{text or _NO_LABEL} ({score:.2f})"
                first = round(start * 1000)
                last = max(round(end * 1000), first + 1)
                file.write(f"\n{_clock(first)} --> {_clock(last)}\n{text}\n")


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(max(milliseconds, 0), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"
