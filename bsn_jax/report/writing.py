"""`write_report`: gathers what is known about each video, and writes the page."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bsn_jax.data.annotations.points import USUAL_TOLERANCE, point_classes, with_points
from bsn_jax.data.annotations.videos import ClassChoice, Video, video_of
from bsn_jax.data.boxes import Boxes, read_boxes
from bsn_jax.data.checks import wrong_unit
from bsn_jax.data.features.folders import open_source
from bsn_jax.data.features.sources import NOTHING_EXPECTED, array_source
from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.data.ids import match_ids
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.regions import RegionSource, check_regions_agree
from bsn_jax.data.results.reading import read_results
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import UNKNOWN, Timing, resolve_timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, has_video_extra, require_video_extra
from bsn_jax.media.recordings import find_recordings
from bsn_jax.media.regions import in_regions, videos_of_regions
from bsn_jax.metrics.evaluation import chosen_rows, on_unjudged, truth_and_results
from bsn_jax.metrics.events import in_one_kind
from bsn_jax.metrics.figures import are_labelled, score_results
from bsn_jax.report.content import VideoView, page_content
from bsn_jax.report.media import Media, media_of
from bsn_jax.report.objects import Objects, timed_objects
from bsn_jax.report.page import REPORT_FORM, write_page
from bsn_jax.report.spectrograms import Spectrogram, column_seconds, draw_spectrogram
from bsn_jax.threads import map_ahead, usable_cores

log = logging.getLogger(__name__)

_MAX_ROWS = 3_000_000
"""This limits results and boxes together. Browsers cannot open a much larger page."""


def write_report(
    output: PathName,
    results: PathName | Mapping[str, Any] | None = None,
    data: Dataset | None = None,
    *,
    videos: PathName | Sequence[PathName] | None = None,
    audio: PathName | Sequence[PathName] | None = None,
    regions: RegionSource | None = None,
    curves: PathName | Mapping[str, Any] | None = None,
    boxes: PathName | Mapping[str, Boxes] | None = None,
    fps: float | None = None,
    classes: Iterable[str] = (),
    other_classes_than: Iterable[str] = (),
    min_score: float | None = None,
    bundle: bool = False,
    protocol: str = "activitynet",
    budget: str = "official",
    tolerance: float = USUAL_TOLERANCE,
    overwrite: bool = False,
) -> None:
    """Writes one offline HTML file that shows what is right and wrong, and in which to correct it.

    Args:
        output: The file to write.
        results: Proposals or detections, as `evaluate` takes them.
        data: With annotations, it adds the ground truth and the scores.
        videos: The video files for the player, unless `data` has them.
        audio: The sound, as in `Dataset.open`. It is played, and its spectrogram is shown.
        regions: The regions of the videos, as in `Dataset.open`. The player shows just the region.
        curves: A folder of CSV files with the action, start and end curves, or arrays by id.
        boxes: The object detector's CSV file, or `objects.Boxes` by id.
        fps: Frames a second, for files that count frames.
        classes: Only these are shown at first, and scored. Corrections keep the others.
        other_classes_than: All classes but these are shown at first, and scored.
        min_score: The score at which the page opens, such as `model.lowest_cut`.
        bundle: Whether `output` is a folder, which gets the page and all its videos.
        protocol: As in `evaluate`.
        budget: As in `evaluate`.
        tolerance: As in `evaluate`.
        overwrite: Whether the report may replace an input, or a file that is no report.
    """
    if not (results or boxes):
        raise InputError("`results=` is required, or `boxes=`.")
    path, source = as_path(output), None
    if bundle:
        path = (path.with_suffix("") if path.suffix == ".html" else path) / "report.html"
    if audio:
        require_video_extra()
    clips = in_regions(find_recordings(videos, audio), regions) or (data.clips if data else {})
    if isinstance(curves, Mapping):
        source = array_source("curves", curves)
    elif curves:
        source = open_source("curves", as_path(curves))
    inputs = [results, boxes, regions, *(data.annotation_files() if data else ())]
    check_outputs([(path, REPORT_FORM)], inputs, overwrite)

    annotated = data.videos if data and data.annotations else []
    timings = _timings(annotated, clips, fps)
    stored = read_results(
        results or {}, {name: timing.fps for name, timing in timings.items()}, fps
    )
    found: Mapping[str, Result] = stored
    if data and annotated:
        annotated, found = truth_and_results(data, found)
    objects = read_boxes(boxes or {})
    _check(found, objects, timings)
    owners: list[Any] = annotated or [*found.values(), *objects.values()]
    known = {label for owner in owners if owner.labels is not None for label in owner.labels}
    choice = ClassChoice.of(classes, other_classes_than, known)
    points, scored = point_classes(annotated), choice.of_videos(annotated)
    truth = {video.id: with_points(video, points) for video in annotated}
    ids = [video.id for video in scored] + [name for name in found if name not in truth]
    check_regions_agree(ids, clips, "videos", "labels" if annotated else "results")
    ids += [name for name in stored.unjudged if name not in truth and name not in found]
    ids += sorted(objects.keys() - set(match_ids([*truth, *found], objects).values()))
    if not ids:
        raise InputError("The results have no videos to show.")
    objects, clips = _under(ids, objects, "boxes"), _under(ids, clips, "videos")
    curve_ids = _under(ids, {name: name for name in source.ids} if source else {}, "curves")
    timings = {name: timings[known] for name, known in match_ids(ids, timings).items()}
    players = _players(clips, timings, path, bundle)
    events = {
        n: part.segments
        for parts in (found, truth)
        for n, part in parts.items()
        if len(part.segments)
    }
    heard = {name: clip for name, clip in clips.items() if clip.sound and players[name].link}
    spectrograms = _spectrograms(heard, events, timings)

    def view(name: str) -> VideoView:
        timing, clip, video_curves = timings.get(name, Timing(fps=fps)), clips.get(name), None
        media = Media(trouble="This video is not among the report's videos." if clips else None)
        media = players.get(name, media)
        video_objects, media = _objects_of(name, objects.get(name), clip, timing, media)
        if source and name in curve_ids:
            loaded = source.load(curve_ids[name], timing, NOTHING_EXPECTED)
            video_curves = loaded.values[:], loaded.timeline
        video = dataclasses.replace(
            truth.get(name) or video_of(name, [], None, timing),
            timing=timing,
            unjudged=stored.unjudged.get(name),
        )
        parts = found.get(name), video_objects, video_curves, media, spectrograms.get(name)
        return VideoView(video, name in truth, *parts)

    chosen = chosen_rows(found, choice, annotated)
    has_scores = results and any(len(video.segments) for video in scored)
    scores = (
        score_results(scored, chosen, protocol, budget, tolerance=tolerance) if has_scores else None
    )
    if scores and (left_out := len(annotated) - len(scored)):
        scores.notes.append(
            f"{left_out} videos have none of the chosen classes, and are not shown."
        )
    if scores:
        scores.notes.extend(on_unjudged(scored, stored.unjudged))
    is_labelled = any(any(result.labels or ()) for result in found.values())
    if has_scores:
        is_labelled = are_labelled(
            scored, {k: result for k, result in chosen.items() if k in truth}
        )
    _, found = in_one_kind(annotated if is_labelled else scored, found, is_labelled)
    views = list(map_ahead(view, ids, usable_cores(8) if clips else 0))
    named = next(part for part in (results, boxes, path) if part and not isinstance(part, Mapping))
    content = page_content(views, scores, choice, is_labelled, min_score, tolerance)
    write_page(path, Path(named).name, content)
    log.info("Wrote the report on %d videos to %s.", len(ids), path)


def _players(
    clips: Mapping[str, Clip], timings: Mapping[str, Timing], page: AnyPath, bundle: bool
) -> dict[str, Media]:
    """Finds or makes what each player shows. A video is decoded once for all its regions."""
    videos, groups = videos_of_regions(clips), collections.defaultdict[str, dict[str, Clip]](dict)
    for name, clip in clips.items():
        groups[videos.get(name, name)][name] = clip

    def of_group(group: dict[str, Clip]) -> dict[str, Media]:
        return media_of(group, timings.get(next(iter(group)), UNKNOWN), page, bundle)

    made = map_ahead(of_group, groups.values(), usable_cores(8))
    return {name: media for part in made for name, media in part.items()}


def _spectrograms(
    clips: Mapping[str, Clip], events: Mapping[str, np.ndarray], timings: Mapping[str, Timing]
) -> dict[str, Spectrogram | None]:
    """Draws the sound of each clip. A damaged one gets a warning instead."""
    segments = {name: events.get(name, np.empty((0, 2))) for name in clips}
    seconds = (timings.get(n, UNKNOWN).duration or s.max(initial=0) for n, s in segments.items())
    lengths = [end - start for rows in segments.values() for start, end in rows.tolist()]
    step = column_seconds(lengths, float(sum(seconds)))

    def draw(name: str) -> Spectrogram | None:
        try:
            return draw_spectrogram(clips[name], segments[name], step)
        except InputError as error:
            log.warning("%s The report has no spectrogram of it.", error)
            return None

    return dict(zip(clips, map_ahead(draw, clips, usable_cores(8)), strict=True))


def _objects_of(
    name: str, boxes: Boxes | None, clip: Clip | None, timing: Timing, media: Media
) -> tuple[Objects | None, Media]:
    """Returns a video's objects, and its media with a note if they cannot be shown.

    One bad video must not stop the report, so its player says what is left out.
    """
    readable = clip if media.link and has_video_extra() else None
    try:
        return boxes and timed_objects(name, boxes, readable, timing), media
    except InputError as error:
        if not (readable or media.trouble):
            raise
        log.warning("%s Its objects are not shown.", error)
        return None, media._replace(trouble=f"{media.trouble or error} Its objects are not shown.")


def _timings(
    annotated: list[Video], clips: Mapping[str, Clip], fps: float | None
) -> dict[str, Timing]:
    """Returns each video's timing, under the annotations' id or else the file's.

    A file's header fills in what the annotations and `fps` leave open.
    """
    timings = {video.id: resolve_timing(Timing(fps=fps), video.timing) for video in annotated}
    names = {stored: name for name, stored in match_ids(timings, clips).items()}
    for stored, clip in clips.items():
        name = names.get(stored, stored)
        timings[name] = timings.get(name, Timing(fps=fps)).filled_from(_declared_timing(clip))
    return timings


def _declared_timing(clip: Clip) -> Timing:
    if not has_video_extra():
        return UNKNOWN
    from bsn_jax.media.decoding import declared_timing

    return declared_timing(clip)


def _check(
    found: Mapping[str, Result], objects: Mapping[str, Boxes], timings: Mapping[str, Timing]
) -> None:
    parts: list[Any] = [*found.values(), *objects.values()]
    if (count := sum(len(part.scores) for part in parts)) > _MAX_ROWS:
        raise InputError(
            f"A report holds up to {_MAX_ROWS:,} results and boxes, but there are {count:,}. "
            "Make one for each part of the videos."
        )
    segments = {name: result.segments for name, result in found.items()}
    for error in wrong_unit(segments, {name: timing.duration for name, timing in timings.items()}):
        raise InputError(f"In the results: {error}")


def _under(ids: list[str], items: Mapping[str, Any], what: str) -> dict[str, Any]:
    stored_ids = match_ids(ids, items)
    if items and not stored_ids:
        raise InputError(f"The {what} are for none of the videos {some_of(ids, 3)}. Check the ids.")
    return {name: items[stored] for name, stored in stored_ids.items()}
