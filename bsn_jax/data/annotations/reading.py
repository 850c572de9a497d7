"""Reads annotations in any of their forms, from files and folders, and joins them."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bsn_jax.data.annotations import (
    activitynet,
    audacity,
    bento,
    boris,
    charades,
    e2e_spot,
    elan,
    frame_labels,
    label_studio,
    praat,
    soccernet,
    spreadsheet,
    subtitles,
    thumos,
)
from bsn_jax.data.annotations.context import JSON_LINES_ENDINGS, AnnotationFile, Context
from bsn_jax.data.annotations.partial import in_place_of, with_markers_read
from bsn_jax.data.annotations.videos import Video, check_subsets, full_subset, subset_in
from bsn_jax.data.files import AnyPath, files_under
from bsn_jax.data.ids import MEDIA_ENDING, match_ids, parts_of, told_apart
from bsn_jax.errors import InputError, blamed_on, some_of

FORMATS = (
    *(elan, praat, bento, subtitles, audacity, thumos, boris, label_studio, soccernet, e2e_spot),
    *(activitynet, charades, frame_labels, spreadsheet),
)
"""Each module has `recognises(file)` and `read(file)`. The first to recognise a file reads it."""
_FORMATS_OF_ROWS = (audacity, thumos, charades, frame_labels, spreadsheet)
_FORMS_READ = (
    "a table with a start and an end, or a time, in each row (CSV, TSV, .xlsx, a JSON list or "
    "JSON Lines); a label for each frame; the files of Audacity, Bento, BORIS, DeepEthogram, ELAN, "
    "Label Studio, Praat and Raven; SRT and WebVTT; the labels of THUMOS14, Charades, SoccerNet "
    "and E2E-Spot; and "
    f"ActivityNet's JSON, which looks like {activitynet.EXAMPLE}"
)
ENDINGS = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", *JSON_LINES_ENDINGS),
    *(".eaf", ".textgrid", ".annot", ".boris", ".vtt", ".srt"),
)
"""In a folder, only files with these endings are read."""
_NO_ANNOTATIONS = re.compile(r"(readme|licen[cs]e).*|mapping|class_list|classes|.*_predictions")
_KEY_OF_VIDEOS = re.compile(r'"(segment|actions|database)"')
_KEY_OF_ROWS = re.compile("start|begin|onset|^from$|label|behavio", re.IGNORECASE)


def read_annotations(paths: Sequence[AnyPath], context: Context) -> list[Video]:
    """Reads and joins the annotations in these files and folders.

    A later path's videos replace an earlier one's, but keep their subsets, their timing, and
    the stretches that are still unlabelled.
    """
    context.has_several_files = len(paths) > 1
    videos: list[Video] = []
    elsewhere = context.timing_of
    for path in paths:
        context.timing_of = lambda name: (
            next((v.timing.filled_from(elsewhere(name)) for v in _named(videos, name)), None)
            or elsewhere(name)
        )
        found = _read_folder(path, context) if path.is_dir() else _read_file(path, context)
        with blamed_on(path):
            found = list(map(with_markers_read, found))
        check_subsets(found, path)
        videos[:] = _replaced(videos, _with_subset_of(path, found) if len(paths) > 1 else found)
    if unused := context.columns.keys() - context.used_roles:
        raise InputError(
            f"No table of {some_of(paths)} has the column {context.columns[min(unused)]!r} that "
            "`columns=` names."
        )
    return _for_training_unless_said(videos)


def annotation_files(path: AnyPath) -> list[AnyPath]:
    """Lists the files that may be read for this file or folder."""
    return (
        [f for f in files_under(path) if f.suffix.lower() in ENDINGS] if path.is_dir() else [path]
    )


def _named(videos: list[Video], name: str) -> list[Video]:
    match = match_ids([name], (video.id for video in videos)).get(name)
    return [video for video in videos if video.id == match]


def _read_file(path: AnyPath, context: Context) -> list[Video]:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook of a kind that is not read. Save it as .xlsx.")
    file = AnnotationFile(path, context)
    return _without_namesakes([(file, video) for video in _format_of(file).read(file)])


def _format_of(file: AnnotationFile) -> Any:
    for form in FORMATS:
        if (file.may_hold_rows or form not in _FORMATS_OF_ROWS) and form.recognises(file):
            return form
    raise InputError(
        f"{file.path} has no known form of annotations. These are read: {_FORMS_READ}."
    )


def _read_folder(folder: AnyPath, context: Context) -> list[Video]:
    context.has_several_files = True
    paths = [p for p in annotation_files(folder) if not _NO_ANNOTATIONS.fullmatch(p.stem.lower())]
    files = [AnnotationFile(path, context, is_in_folder=True) for path in paths]
    if any(path.name == e2e_spot.CLASS_LIST for path in paths) and any(
        e2e_spot.recognises(file) for file in files if file.suffix == ".json"
    ):
        files = [file for file in files if file.path.name != e2e_spot.CLASS_LIST]
    by_class = [file for file in files if thumos.recognises(file)]
    # Data sets come with other forms of the same labels beside their files for each split.
    of_splits = [file for file in by_class if thumos.SPLIT_STEM.fullmatch(file.path.stem)]
    by_class = of_splits or by_class
    as_json = [f for f in files if f.suffix == ".json" and thumos.SPLIT_STEM.fullmatch(f.path.stem)]
    games = [file for file in files if file.path.name in soccernet.LABEL_FILES]
    usual = by_class or as_json or games or [file for file in files if not _is_other_json(file)]
    # Beside other annotations, a JSON list of rows is most often a copy of them.
    if not (files := usual or [file for file in files if _has_json_rows(file)]):
        raise InputError(f"{folder} holds no annotations: expected {some_of(ENDINGS, 20)}.")
    read = {file.path for file in files}
    others = [p.name for p in files_under(folder) if not (p in read or MEDIA_ENDING.search(p.name))]
    if others:
        context.notes.append(f"Passed over these files in {folder}: {some_of(others, 5)}.")
    if by_class:
        return _joined_by_id([video for file in by_class for video in thumos.read(file)])
    found = []
    while files:  # Each file's text is let go once it is read.
        file = files.pop(0)
        videos = _with_subset_of(file.path, _format_of(file).read(file))
        if (subset := full_subset(file.path.parent.name)) == subset_in(subset) and (
            file.path.parent != folder
        ):
            videos = [dataclasses.replace(v, subset=v.subset or subset) for v in videos]
        if as_json:
            subset = full_subset(file.path.stem.rpartition("_")[2])
            videos = [dataclasses.replace(video, subset=subset) for video in videos]
        found += [(AnnotationFile(file.path, context), video) for video in videos]
    return _for_training_unless_said(_without_namesakes(found))


def _is_other_json(file: AnnotationFile) -> bool:
    """Tells whether a file is JSON that is no tool's annotations, such as settings or a log."""
    if file.suffix not in (".json", *JSON_LINES_ENDINGS):
        return False
    if file.suffix in JSON_LINES_ENDINGS and _has_json_rows(file):
        return False
    probe = AnnotationFile(file.path, file.context)
    is_known = any(form.recognises(probe) for form in (label_studio, soccernet, e2e_spot))
    return not (is_known or _KEY_OF_VIDEOS.search(probe.text))


def _has_json_rows(file: AnnotationFile) -> bool:
    probe = AnnotationFile(file.path, file.context)
    keys = [key for sheet in probe.sheets for key in sheet.rows[0]]
    return any(_KEY_OF_ROWS.search(key) or key in file.context.columns.values() for key in keys)


def _with_subset_of(path: AnyPath, videos: list[Video]) -> list[Video]:
    """Takes missing subsets from a file's name, such as train.csv or val.csv.

    The name of a file that is named after a recording says nothing about the subset.
    """
    subset = subset_in(path.stem)
    return [v if v.subset or v.media else dataclasses.replace(v, subset=subset) for v in videos]


def _for_training_unless_said(videos: list[Video]) -> list[Video]:
    if not (subsets := {video.subset for video in videos if video.subset}):
        return videos
    name = "train" if "train" in subsets else "training"
    return [video if video.subset else dataclasses.replace(video, subset=name) for video in videos]


def _without_namesakes(found: list[tuple[AnnotationFile, Video]]) -> list[Video]:
    """Tells recordings of one name apart by their folders, and refuses a video given twice."""
    counts = collections.Counter(video.id for _, video in found)
    alike = [video for _, video in found if counts[video.id] > 1 and video.media]
    ids = dict(zip(alike, told_apart([parts_of(v.media or "") for v in alike]), strict=True))
    origins: dict[str, AnyPath] = {}
    for file, video in found:
        if (name := ids.get(video, video.id)) in origins:
            raise InputError(
                f"{origins[name]} and {file.path} both describe the video {name!r}. Keep one, or "
                "give each as `annotations=`, the better one last."
                if origins[name] != file.path
                else f"{file.path} describes the video {name!r} twice. Keep one."
            )
        origins[name] = file.path
    return [dataclasses.replace(v, id=ids[v]) if v in ids else v for _, v in found]


def _joined_by_id(parts: list[Video]) -> list[Video]:
    by_id = collections.defaultdict(list)
    for part in parts:
        by_id[part.id, part.subset or ""].append(part)
    return [
        dataclasses.replace(
            group[0],
            segments=np.concatenate([part.segments for part in group]),
            labels=tuple(label for part in group for label in part.labels),
        )
        for _, group in sorted(by_id.items())
    ]


def _replaced(earlier: list[Video], later: list[Video]) -> list[Video]:
    if not earlier:
        return later
    by_id = {video.id: video for video in earlier}
    matches = match_ids((video.id for video in later), by_id)
    for video in later:
        if old := by_id.get(matches.get(video.id, "")):
            timing, subset = video.timing.filled_from(old.timing), video.subset or old.subset
            video = dataclasses.replace(video, id=old.id, subset=subset, timing=timing)
            video = in_place_of(video, old)
        by_id[video.id] = video
    return list(by_id.values())
