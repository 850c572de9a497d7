"""Reads annotations in any of their forms."""

from bsn_jax.data.annotations import activitynet, spreadsheet, thumos
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.files import AnyPath
from bsn_jax.errors import InputError, some_of

FORMATS = (thumos, activitynet, spreadsheet)
"""Modules with `recognises(path)` and `read(path)`. The first that recognises a path reads it."""


def read_annotations(path: AnyPath) -> list[Video]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    if not (form := next((form for form in FORMATS if form.recognises(path)), None)):
        raise InputError(
            f"{path} holds no files such as Diving_val.txt or anet_anno_train.json. "
            "Give the annotation file itself."
        )
    videos: list[Video] = form.read(path)
    check_subsets(videos, path)
    return videos


def check_subsets(videos: list[Video], origin: object) -> None:
    if 0 < sum(video.subset is None for video in videos) < len(videos):
        unnamed = some_of(video.id for video in videos if video.subset is None)
        raise InputError(f'{origin}: these videos have no "subset", while others do: {unnamed}.')
