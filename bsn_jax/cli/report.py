"""Writes one HTML file with the metrics, and a timeline and a player for each video."""

import functools
import logging
import os
import urllib.parse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from bsn_jax.cli import grading, inputs
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.boxes import Boxes, read_boxes
from bsn_jax.data.clips import Clip, find_clips
from bsn_jax.data.features.sources import open_source
from bsn_jax.data.files import AnyPath
from bsn_jax.data.ids import match_ids
from bsn_jax.data.results.reading import Result, read_results
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of
from bsn_jax.report.html import write_report
from bsn_jax.report.timelines import Shown, track_spans
from bsn_jax.video.extra import has_video_extra

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    grading.define_flags(values, __name__)
    inputs.define_video_flag(values, __name__)
    text("output", None, "The HTML file to write.")
    text("curves", None, "The --curves_output of `propose`, or other curves of TEM.")
    text("boxes", None, "The CSV of `bsn objects detect`, whose tracks go on the timelines.")
    about = "Frames a second, for boxes and curves that count frames."
    flags.DEFINE_float("fps", None, about, flag_values=values)


def run(values: flags.FlagValues) -> None:
    output, given = required_path(values, "output"), Timing(fps=values.fps)
    names = "results", "annotations", "boxes", "videos", "curves"
    results_path, truth_path, boxes_path, videos_path, curves_path = paths = [
        optional_path(values, name) for name in names
    ]
    title = (results_path or boxes_path or required_path(values, "results")).name
    clips = find_clips(videos_path) if videos_path else {}
    check_not_an_input(output, *paths, *(clip.path for clip in clips.values()))
    videos: list[Video] = []
    if truth_path:
        videos, results = grading.read_both(values, guess_subset=True)
    else:
        results = read_results(results_path, {}) if results_path else {}
    boxes = read_boxes(boxes_path) if boxes_path else {}
    truth = {video.id: video for video in videos}
    ids = list(truth | results)
    ids += sorted(boxes.keys() - set(match_ids(ids, boxes).values()))
    if not ids:
        raise InputError(f"{results_path} has no videos to show.")
    boxes, clips = _under(ids, boxes, boxes_path), _under(ids, clips, videos_path)
    source = open_source("curves", curves_path) if curves_path else None
    entries = _under(ids, {name: name for name in source.ids} if source else {}, curves_path)

    def shown(name: str) -> Shown:
        timing, clip = (
            given.filled_from(truth[name].timing if name in truth else Timing()),
            clips.get(name),
        )
        if clip and not timing.duration:
            timing = timing.filled_from(Timing(_declared_duration(clip)))
        curves = source.entry(entries[name]).load(timing) if source and name in entries else None
        tracks = _tracks(name, boxes[name], clip, timing) if name in boxes else None
        parts = truth.get(name), results.get(name), tracks, curves, _link(clip, output)
        return Shown(name, timing.duration, *parts)

    write_report(output, title, map(shown, ids), *_metrics(values, videos, results))
    log.info("Wrote the report on %d videos to %s.", len(ids), output)


def _metrics(
    values: flags.FlagValues, videos: list[Video], results: dict[str, Result]
) -> tuple[dict[str, float], list[str], bytes | None]:
    if not values.results or not any(len(video.segments) for video in videos):
        return {}, [], None
    from bsn_jax.metrics.plots import plots

    grades = grading.grade(values, videos, results)
    # The summary's indented lines are its figures, which the page shows in its own way.
    lines = grades.text.partition("\nAP by class")[0].splitlines()
    notes = [line for line in lines if not line.startswith(" ")]
    return grades.figures, notes, plots(grades.recall, grades.precision, "svg", (4, 2.6))


def _under(ids: list[str], items: Mapping[str, Any], path: AnyPath | None) -> dict[str, Any]:
    matches = match_ids(ids, items)
    if items and not matches:
        raise InputError(f"{path} has none of the videos {some_of(ids, 3)}. Check the ids.")
    return {name: items[match] for name, match in matches.items()}


def _declared_duration(clip: Clip) -> float | None:
    if not has_video_extra() or clip.images():
        return None
    from bsn_jax.video.decoding import declared_duration

    return declared_duration(clip.path)


def _tracks(name: str, boxes: Boxes, clip: Clip | None, timing: Timing) -> Result:
    edges: Callable[[int], tuple[float, float]]
    if clip and has_video_extra() and not clip.images():
        from bsn_jax.video.decoding import read_frames

        edges = (times := [(frame.start, frame.end) for frame in read_frames(clip)]).__getitem__
        if boxes.frames.max() >= len(times):
            raise InputError(f"{clip.path} has {len(times)} frames, but its boxes go further.")
    elif timing.fps:
        edges = timing.frame_span
    else:
        raise InputError(f"Boxes count frames, so {name!r} needs its file in --videos, or --fps.")
    return track_spans(boxes, edges)


def _link(clip: Clip | None, output: AnyPath) -> str | None:
    """Relative, so that the report and its videos can move together."""
    if not clip or clip.images() or not (isinstance(clip.path, Path) and isinstance(output, Path)):
        return None
    relative = Path(os.path.relpath(clip.path, output.parent)).as_posix()
    return urllib.parse.quote(os.fsencode(relative))
