"""What a reader of annotations is given: the file, and what is known from elsewhere."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bsn_jax.data.annotations.videos import Video, video_of
from bsn_jax.data.files import MAX_ANNOTATION_BYTES, AnyPath, parse_json, read_text
from bsn_jax.data.ids import id_in
from bsn_jax.data.sheets import WORKBOOK_ENDINGS, Sheet, parse_sheet, read_workbook
from bsn_jax.data.tables import top_rows
from bsn_jax.data.timing import UNKNOWN, FrameTimes, Timing
from bsn_jax.errors import InputError, blamed_on

_TOOL_SUFFIX = re.compile(
    r"(\.(BirdNET|Table\.\d+))?\.selections?(\.table)?\.\w+$|(?<=.)_(labels|annotations)\.csv$"
)
"""Raven, DeepEthogram and DAS add these suffixes to the name of a recording."""
JSON_LINES_ENDINGS = (".jsonl", ".ndjson")
_OBJECT_A_LINE = re.compile(r"\s*\{[^\n]*+(?<=\})\s*\{")
_MARKUP = re.compile(r"\s*<(\?xml|!|\w[^<>]*>\s*<)")
_CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")


@dataclasses.dataclass
class Context:
    """Holds the settings that apply to all the files that are read together."""

    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """This maps each role to the header or the position that the user chose."""
    fps: float | None = None
    """The user's frame rate wins over a file's."""
    timing_of: Callable[[str], Timing] = lambda _: UNKNOWN
    """This returns the timing that other files give for a video's id."""
    frame_times_of: Callable[[str], FrameTimes | None] = lambda _: None
    """This reads the timestamps of a video, if it was given and has any."""
    limit: int = MAX_ANNOTATION_BYTES
    has_several_files: bool = False
    """With several files, a choice of columns has to fit only some of them."""
    used_roles: set[str] = dataclasses.field(default_factory=set)
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class AnnotationFile:
    """Holds one file, whose content is parsed once however many formats look at it."""

    path: AnyPath
    context: Context
    is_in_folder: bool = False

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @functools.cached_property
    def text(self) -> str:
        return "" if self.suffix in WORKBOOK_ENDINGS else read_text(self.path, self.context.limit)

    @functools.cached_property
    def lines(self) -> dict[int, str]:
        """Returns the lines that are not empty, by line number."""
        return {n: line for n, line in enumerate(self.text.split("\n"), start=1) if line.strip()}

    @functools.cached_property
    def json(self) -> Any:
        """Returns the parsed JSON, as a list for JSON Lines, or None for a file of another kind."""
        is_lines = self.suffix in JSON_LINES_ENDINGS and not re.match(r"\s*\[\s*\{", self.text)
        if is_lines or _OBJECT_A_LINE.match(self.text):
            return [self._json_line(number, line) for number, line in self.lines.items()]
        is_json = self.suffix in (".json", ".boris") or (
            self.suffix != ".csv" and re.match(r'\s*(\[\s*)?\{\s*"', self.text)
        )
        return parse_json(self.text, self.path) if is_json else None

    def _json_line(self, number: int, line: str) -> Any:
        with blamed_on(f"Line {number}"):
            return parse_json(line, self.path)

    @functools.cached_property
    def may_hold_rows(self) -> bool:
        """Tells lines of text, a workbook and a JSON list of objects from other files."""
        top = self.text[:2000]
        if _MARKUP.match(top) or len(_CONTROL_CHARACTER.findall(top)) > 2:
            return False
        return self.json is None or (
            isinstance(self.json, list) and all(isinstance(entry, dict) for entry in self.json)
        )

    @functools.cached_property
    def sheets(self) -> list[Sheet]:
        if self.suffix in WORKBOOK_ENDINGS:
            return read_workbook(self.path)
        if not self.may_hold_rows:
            return []
        if self.json is not None:
            keys = list(dict.fromkeys(key for entry in self.json for key in entry))
            cells = [[_as_cell(entry.get(key)) for key in keys] for entry in self.json]
            return [Sheet(str(self.path), dict(enumerate([keys, *cells])))] if keys else []
        sheet = parse_sheet(self.text, self.path)
        if self.suffix == ".txt" and all(len(row) == 1 for row in sheet.rows.values()):
            sheet = sheet._replace(rows={n: line.split() for n, line in self.lines.items()})
        return [sheet] if sheet.rows else []

    def headers_with(
        self, fits: Callable[[set[str]], object]
    ) -> Iterator[tuple[Sheet, int, list[str]]]:
        """Yields each sheet that has a fitting header, with that line's number and column names."""
        for sheet in self.sheets:
            fitting = ((sheet, n, names) for n, names in top_rows(sheet) if fits(set(names)))
            yield from itertools.islice(fitting, 1)

    @property
    def recording(self) -> str:
        """Returns the path of the recording that the file is named after."""
        return f"{self.path.parent}/{self.recording_id}"

    @property
    def recording_id(self) -> str:
        suffix = _TOOL_SUFFIX.search(self.path.name)
        return id_in(self.path.name[: suffix.start()] if suffix else self.path.stem)

    def own_video(self, rows: Iterable[Any], timing: Timing = UNKNOWN) -> Video:
        """Makes the video that the file is named after, from rows of (start, end, label)."""
        with blamed_on(self.path):
            video = video_of(self.recording_id, rows, None, timing)
        return dataclasses.replace(video, media=self.recording)

    def fps_of(self, video: str, file_fps: float | None = None) -> float:
        """Returns the frame rate for times that count frames, or raises if it is unknown."""
        if fps := self.context.fps or file_fps or self.context.timing_of(video).fps:
            return fps
        raise InputError(
            f"{self.path} counts frames, so the frame rate of {video!r} is needed. Give `fps=`, "
            "or `videos=`, or a column fps."
        )

    def seconds_of_frames(
        self, video: str, frames: np.ndarray, file_fps: float | None = None
    ) -> np.ndarray:
        """Returns the time at which each frame starts, in the shape of `frames`, counted from 0.

        The frames are the video's, and have its timestamps. A stated rate that is not the video's
        says that they were sampled from it, evenly in time.
        """
        fps = self.fps_of(video, file_fps)
        times = self.context.frame_times_of(video)
        return times.to_seconds(frames) if times and times.has_rate(fps) else frames / fps

    def without_reversed(self, rows: list[Any]) -> list[Any]:
        """Drops rows that end before they start, of which the published Charades has a few."""
        if len(kept := [row for row in rows if row[0] <= row[1]]) < len(rows):
            self.note(f"Left out the actions of {self.path} that end before they start.")
        return kept

    def note(self, sentence: str) -> None:
        self.context.notes.append(sentence)


def _as_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
