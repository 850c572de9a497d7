"""`Source`: the features or curves of many videos, wherever they are."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.arrays import ALL_ROWS, as_rows
from bsn_jax.data.features.encoder_folder import EncoderHome
from bsn_jax.data.features.pose_description import OF_ANIMAL, described, is_described
from bsn_jax.data.features.poses import PoseColumns, Poses
from bsn_jax.data.features.tables import Rows, channel_names, tracked_rows
from bsn_jax.data.files import AnyPath
from bsn_jax.data.timing import UNKNOWN, Timeline, Timing, resolve_timing
from bsn_jax.errors import InputError, blamed_on

InputKind = Literal["features", "curves"]
Together = Callable[[list[str]], contextlib.AbstractContextManager[object]]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """Stands for rows that stay in their file.

    As with an array, `[first:last]` reads some and `[:]` all.
    """

    shape: tuple[int, int]
    read: Callable[[Any, slice], Float[np.ndarray, "rows channels"]]
    key: Any
    """This is passed to `read`, which videos share. A closure each would double the memory."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Float[np.ndarray, "rows channels"]:
        return self.read(self.key, slice(*rows.indices(len(self))[:2]))


def rows_between(values: np.ndarray | Stored, first: int, end: int) -> np.ndarray | Stored:
    """Returns `values[first:end]`. Rows that are in a file stay there."""
    if not isinstance(values, Stored):
        return values[first:end]
    return Stored((min(end, len(values)) - first, values.shape[1]), _read_from, (values, first))


def _read_from(key: tuple[Stored, int], rows: slice) -> np.ndarray:
    values, first = key
    return values[first + rows.start : first + rows.stop]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class FeatureSequence:
    """Holds one video's features or curves, and their times."""

    id: str
    values: Float[np.ndarray, "snippets channels"] | Stored
    timeline: Timeline


class Loaded(NamedTuple):
    """Holds one video's whole input."""

    values: Float[np.ndarray, "snippets channels"] | Stored
    """A large array stays in its file, if it is loaded for a model."""
    timeline: Timeline
    encoder: str = ""
    """This is the identity of the encoder that made the features, if it is one of ours."""
    names: tuple[str, ...] = ()
    """These are the channels' names, if they have any."""
    poses: Poses | None = None
    """If channels are tracked points, these are they."""

    def as_expected(self, expected: "Expected") -> "Loaded":
        """Describes any poses, unless they are for a model that learned their plain columns."""
        is_plain = (expected.names or expected.channels) and not is_described(expected.names)
        if not self.poses or is_plain:
            return self
        by_animal = not expected.names or any(k.startswith(OF_ANIMAL) for k in expected.names)
        values, names = described(self.poses, self.timeline.snippet_seconds, by_animal)
        rest = [column for column in range(len(self.names)) if column not in self.poses.columns]
        values = values[: len(self.values)]
        if rest:
            values = np.hstack([values, self.values[:][:, rest]])
        return self._replace(values=values, names=(*names, *(self.names[c] for c in rest)))


class Expected(NamedTuple):
    """Holds what a model knows of its input, which decides what a file leaves open."""

    stride: Timing = UNKNOWN
    channels: int | None = None
    names: tuple[str, ...] = ()
    encoder: str = ""


NOTHING_EXPECTED = Expected()


@dataclasses.dataclass(frozen=True)
class Source:
    """Gives the inputs of many videos. The functions take a video's id first."""

    kind: InputKind
    name: str
    ids: list[str]
    load: Callable[[str, Timing, Expected], Loaded]
    origin: Callable[[str], str]
    """Says where a video's input is, for messages."""
    read_rows: Callable[[str, slice], Float[np.ndarray, "rows channels"]] | None = None
    """Reads some rows again. Without this, the values have to be held in memory."""
    files: Callable[[], Iterable[AnyPath]] = tuple
    is_timed: bool = False
    """This says whether the inputs may carry their times, so that no stride has to be given."""
    encoder_home: EncoderHome = None
    """This is the encoder that made the features, or the folder that may hold it."""
    is_video: bool = False
    threads: int = 0
    """This many threads are worth reading videos with."""
    video_of_region: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The regions of one video are loaded one after another, by one thread of one host."""
    together: Together = contextlib.nullcontext
    """This is told the ids of such a group before they are loaded, so that it can share work."""

    def without_poses(self) -> "Source":
        """Returns a source whose tracked points are plain channels."""
        return dataclasses.replace(self, load=lambda *given: self.load(*given)._replace(poses=None))


def array_source(kind: InputKind, arrays: Mapping[str, Any]) -> Source:
    """Makes a source of arrays of snippets × channels. Like files, they are checked when read."""

    def origin(name: str) -> str:
        return f"The array of {name!r}" if name else f"The array of {kind}"

    def table_of(name: str, rows: slice = ALL_ROWS) -> Rows:
        table = _with_poses(arrays[name]) or Rows(
            arrays[name] if hasattr(arrays[name], "shape") else np.asarray(arrays[name]),
            channel_names(getattr(arrays[name], "columns", ())),
        )
        return table._replace(values=as_rows(table.values, origin(name), rows))

    def load(name: str, timing: Timing, expected: Expected) -> Loaded:
        values, names, _, poses = table_of(name)
        if kind == "curves" and not 0 <= values.min() <= values.max() <= 1:
            raise InputError(f"{origin(name)} must hold probabilities, from 0 to 1.")
        with blamed_on(origin(name)):
            timing = resolve_timing(timing, remembered=expected.stride)
            if poses and timing.fps and not timing.duration:  # A tracker has a row for each frame.
                timing = timing.filled_from(Timing(snippet_frames=1))
            timeline = timing.of_even_snippets(len(values))
        return Loaded(values, timeline, names=names, poses=poses)

    def read_rows(name: str, rows: slice) -> np.ndarray:
        return table_of(name, rows).values

    return Source(kind, "The mapping of arrays", list(arrays), load, origin, read_rows)


def _with_poses(frame: Any) -> Rows | None:
    """Reads a DataFrame of tracked points. DeepLabCut's has levels of columns, as its files do."""
    columns = getattr(frame, "columns", ())
    is_tracked = "bodyparts" in (levels := getattr(columns, "names", ()))
    parts = [[*map(str, c)]["scorer" in levels :] if is_tracked else [str(c)] for c in columns]
    titles, animals = [" ".join(part) for part in parts], [" ".join(part[:-2]) for part in parts]
    if not (points := PoseColumns.of(titles, animals, is_tracked)):
        return None
    # Earlier runs know these columns by the names that the DataFrame gives them.
    rows = tracked_rows(np.array(frame, float), titles, points)
    return rows._replace(names=channel_names(columns))
