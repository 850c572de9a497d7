"""Writes Raven's selection tables. They are read as any other table is."""

import itertools
import re
from collections.abc import Iterable

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like

_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
    "\tAnnotation"
)
_RESULTS_HEADER = f"{_HEADER}\tScore"
RESULTS_FORM = begins_like(re.escape(_RESULTS_HEADER) + "\r?\n")
_USUAL_SAMPLE_RATE = 44_100


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    """Writes a selection for each event. It spans all frequencies, since an event has none."""
    with writing_text(path) as file:
        file.write(f"{_RESULTS_HEADER if as_results else _HEADER}\n")
        for video in videos:
            top = (video.sample_rate or _USUAL_SAMPLE_RATE) / 2
            scores = itertools.repeat(1.0) if video.scores is None else video.scores.tolist()
            rows = sorted(zip(video.rows(), scores, strict=False))
            for number, ((start, end, label), score) in enumerate(rows, start=1):
                cells = f"{number}\tSpectrogram 1\t1\t{start:.6f}\t{end:.6f}\t0.0\t{top:.1f}"
                # Raven knows no quoting.
                cells += "\t" + re.sub(r"[\t\r\n]", " ", label)
                file.write(f"{cells}\t{score:.4f}\n" if as_results else f"{cells}\n")
