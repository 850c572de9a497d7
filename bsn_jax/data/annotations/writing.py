"""Writes annotations or results, in the form that the file's ending names."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations import (
    activitynet,
    audacity,
    elan,
    label_studio,
    praat,
    raven,
    spreadsheet,
    subtitles,
)
from bsn_jax.data.annotations.partial import with_markers_written
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.files import AnyPath
from bsn_jax.data.ids import file_name
from bsn_jax.data.outputs import Form
from bsn_jax.data.sheets import WORKBOOK_FORM
from bsn_jax.errors import InputError

STANDARD_OUTPUT = Path("-")
_PLACEHOLDER = "{video}"
_BRIEF_SECONDS = 0.01


def _never(_: AnyPath) -> bool:
    """Matches no file. It serves outputs that cannot be told from a person's work."""
    return False


class Output(NamedTuple):
    write: Callable[[AnyPath, Iterable[Video], bool], None]
    results_form: Form
    holds_one_video: bool = False


OUTPUTS = {
    ".ls.json": Output(label_studio.write, label_studio.RESULTS_FORM),
    ".json": Output(activitynet.write, activitynet.RESULTS_FORM),
    ".csv": Output(spreadsheet.write, spreadsheet.results_form(",")),
    ".tsv": Output(spreadsheet.write, spreadsheet.results_form("\t")),
    ".xlsx": Output(spreadsheet.write, WORKBOOK_FORM),
    ".vtt": Output(subtitles.write, subtitles.RESULTS_FORM, holds_one_video=True),
    ".srt": Output(subtitles.write, subtitles.RESULTS_FORM, holds_one_video=True),
    ".textgrid": Output(praat.write, _never, holds_one_video=True),
    ".eaf": Output(elan.write, elan.RESULTS_FORM, holds_one_video=True),
    ".selections.txt": Output(raven.write, raven.RESULTS_FORM, holds_one_video=True),
    ".txt": Output(audacity.write, _never, holds_one_video=True),
}
_WRITERS_OF_REASONS = activitynet.write, spreadsheet.write


def output_files(
    path: AnyPath, ids: Collection[str], as_results: bool
) -> list[tuple[AnyPath, Form]]:
    """Lists the files that these videos go to, each with the form of file it may replace."""
    if as_results and path == STANDARD_OUTPUT:
        return []
    output = _output_for(path)
    if output.holds_one_video and len(ids) > 1 and not _is_pattern(path):
        ending = path.name[-len(_ending_of(path)) :]
        raise InputError(
            f"A {ending} file describes one video, but there are {len(ids)}. Write one for "
            f"each with `output={str(path.with_name(_PLACEHOLDER + ending))!r}`."
        )
    paths = [_file_of(path, name) for name in ids] if _is_pattern(path) else [path]
    files = [(file, output.results_form if as_results else _never) for file in paths]
    if output.write is label_studio.write:
        files += [
            (label_studio.interface_file(file), label_studio.INTERFACE_FORM) for file in paths
        ]
    return files


def write_videos(
    path: AnyPath, videos: Iterable[Video], as_results: bool, ids: Collection[str] = ()
) -> None:
    """Writes the videos, into a single file as they arrive. `ids` lists all that may come."""
    output = None if path == STANDARD_OUTPUT else _output_for(path)
    is_official = as_results and output and output.write is activitynet.write
    names = activitynet.official_ids(ids) if is_official and not _is_pattern(path) else {}
    if not as_results and output and output.write is not activitynet.write:
        videos = list(videos)
        classes = classes_of(k for v in videos for k in (*v.labels, *(v.labelled_classes or ())))
        videos = [with_markers_written(video, classes) for video in videos]
    if as_results and output and (_is_pattern(path) or output.write not in _WRITERS_OF_REASONS):
        # A video that was not even read gets no empty entry, and its earlier file stays.
        videos = (video for video in videos if video.scores is not None or not video.unjudged)
    rounded = (
        dataclasses.replace(v, id=names.get(v.id, v.id), segments=_rounded(v.segments))
        for v in videos
    )
    if not output:
        spreadsheet.print_results(rounded)
    elif not _is_pattern(path):
        output.write(path, rounded, as_results)
    else:  # Nothing is written until all videos are done, as with a single file.
        for video in list(rounded):
            output.write(_file_of(path, video.id), [video], as_results)


def _rounded(segments: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    """Rounds to milliseconds, or finer for events as brief as a bat's call."""
    lengths = segments[:, 1:] - segments[:, :1]
    return np.where(
        (lengths > 0) & (lengths < _BRIEF_SECONDS), segments.round(5), segments.round(3)
    )


def _output_for(path: AnyPath) -> Output:
    return OUTPUTS[_ending_of(path)]


def _ending_of(path: AnyPath) -> str:
    for ending in OUTPUTS:
        if path.name.lower().endswith(ending):
            return ending
    raise InputError(
        f"The ending of {path} names no form. Choose from: .json, .csv, .tsv, .xlsx, .vtt, .srt, "
        ".eaf for ELAN, .TextGrid for Praat, .txt for Audacity, .selections.txt for Raven, and "
        ".ls.json for Label Studio."
    )


def _is_pattern(path: AnyPath) -> bool:
    """Tells whether the file's name, or a folder's, has a place for each video's id."""
    return _PLACEHOLDER in str(path)


def _file_of(pattern: AnyPath, video: str) -> AnyPath:
    return type(pattern)(str(pattern).replace(_PLACEHOLDER, file_name(video)))
