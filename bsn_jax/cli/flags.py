"""The flags that several commands share, and how they become the library's arguments."""

import ast
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from absl import flags

from bsn_jax.data.annotations.columns import ROLES
from bsn_jax.data.annotations.points import USUAL_TOLERANCE
from bsn_jax.data.files import as_path
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.errors import InputError

Values = flags.FlagValues


class Flag(NamedTuple):
    name: str
    help: str
    default: Any = None
    define: Callable[..., Any] = flags.DEFINE_string
    is_required: bool = False


def required(name: str, help: str) -> Flag:
    return Flag(name, help, is_required=True)


def switch(name: str, help: str, default: bool = False) -> Flag:
    return Flag(name, help, default, flags.DEFINE_bool)


def repeatable(name: str, help: str) -> Flag:
    return Flag(name, help, [], flags.DEFINE_multi_string)


class Listing(flags.MultiFlag):
    """A list that grows when its flag is repeated. Unlike absl's, it overrides a flag file's."""

    def items_in(self, text: str) -> list[str]:
        parsed = self.parser.parse(text) or []
        return [item for item in ([parsed] if isinstance(parsed, str) else parsed) if item]

    def _parse(self, arguments: Any) -> list[str]:
        return self.items_in(arguments) if isinstance(arguments, str) else list(arguments)


def listing(name: str, help: str, has_commas: bool = True) -> Flag:
    def define(name: str, default: list[str], help: str, **where: Any) -> None:
        parser = flags.ListParser() if has_commas else flags.ArgumentParser()
        flags.DEFINE_flag(Listing(parser, flags.ArgumentSerializer(), name, default, help), **where)

    return Flag(name, help, [], define)


def number(
    name: str,
    help: str,
    default: float | None = None,
    low: float | None = None,
    high: float | None = None,
) -> Flag:
    return Flag(
        name,
        help,
        default,
        functools.partial(flags.DEFINE_float, lower_bound=low, upper_bound=high),
    )


def integer(name: str, help: str, default: int | None, low: int, high: int | None = None) -> Flag:
    return Flag(
        name,
        help,
        default,
        functools.partial(flags.DEFINE_integer, lower_bound=low, upper_bound=high),
    )


OVERWRITE = switch("overwrite", "Lets an output replace an input, or a file of another form.")
SKIP_BAD = switch("skip_bad", "Leaves out videos whose input is missing or bad.")
SET = repeatable("set", "KEY=VALUE: changes one setting. Repeatable.")
MODEL = required("model", "A run folder, from `train` or `import`.")
ANNOTATIONS = repeatable(
    "annotations",
    "A table, a tool's file, or a folder of them. If repeated, later videos replace earlier ones.",
)
COLUMNS = repeatable(
    "columns",
    f"ROLE=NAME,…: a column's header, or its position from 1. The roles: {', '.join(ROLES)}. "
    "A role of time may end in _frame, _seconds or _ms, and 3+5 joins columns.",
)
SUBSET = Flag("subset", "Only these videos of the annotations.")
VIDEOS = listing(
    "videos",
    "A video file, a folder of frames, or a folder of either.",
    has_commas=False,
)
AUDIO = listing(
    "audio",
    "A file of sound, a video whose sound is meant, or a folder of either. With --videos too, both "
    "are used.",
    has_commas=False,
)
REGIONS = Flag(
    "regions",
    "A table of region,x0,y0,x1,y1 in pixels and, if they differ, video. Each becomes a video "
    "VIDEO@REGION.",
)
MIN_SCORE = number("min_score", "Leaves out rows with a lower score.", 0, 0, 1)
TOLERANCE = number(
    "tolerance", "A point is right within this many seconds of a true one.", USUAL_TOLERANCE, 0
)
FPS = number("fps", "Frames a second, in place of what the annotations say.")
STRIDE = number("snippet_seconds", "Seconds from one snippet to the next.")
OFFSET = (
    number("offset_seconds", "(window − stride) / 2, if a snippet came from a longer window."),
    number("offset_frames", "The same, in frames."),
)
DATA = (
    ANNOTATIONS,
    COLUMNS,
    repeatable(
        "features",
        "A folder with a file for each video, or one file. Repeat it to join by channel.",
    ),
    switch("poses", "Describes tracked points by distances, speeds and angles.", True),
    Flag("curves", "A folder of ID.csv files with TEM's outputs, in place of features."),
    Flag("dataset", "The output of `bsn prepare`, in place of annotations and features."),
    SKIP_BAD,
    STRIDE,
    number("snippet_frames", "Frames from one snippet to the next."),
    *OFFSET,
    FPS,
    number("duration", "The video's length in seconds, for a single file."),
)
TRUTH = ANNOTATIONS, COLUMNS, FPS
ENDINGS = (
    ".json, .csv, .tsv, .xlsx or .ls.json; or .vtt, .srt, .eaf, .TextGrid, .txt or "
    ".selections.txt, with {video} in its path"
)
CLASSES = (
    listing("classes", "Only these classes' instances, and their videos."),
    listing("other_classes_than", "Only the classes that are not listed."),
)
RUN = (
    required("workdir", "The run folder."),
    Flag("eval_subset", "The subset to score on at the end; `none` for no score.", "auto"),
    integer("seed", "It decides all random choices.", 0, 0, 2**31 - 1),
    number("checkpoint_seconds", "The time from one checkpoint to the next.", 60, 0),
    switch("overwrite", "Replaces another run in the folder. The same run always continues."),
)
CLUSTER = (
    switch("distributed", "Joins the TPU pod, Slurm step or Open MPI job."),
    Flag("coordinator_address", "HOST:PORT of process 0."),
    integer("num_processes", "How many processes there are.", None, 1),
    integer("process_id", "This one's number, from 0.", None, 0),
)


def keywords(values: Values, *parts: Flag | str) -> dict[str, Any]:
    """Gathers the values of these flags, under their names, which are the library's keywords."""
    names = (part if isinstance(part, str) else part.name for part in parts)
    return {name: values[name].value for name in names}


def open_data(values: Values, *chosen: Flag) -> Dataset:
    """Opens a data set from these flags or, if none is named, from all the command has for data."""
    given = keywords(
        values, *(flag for flag in chosen or (*DATA, VIDEOS, AUDIO, REGIONS) if flag.name in values)
    )
    given["annotations"] = [path for path in given.get("annotations", ()) if path]
    given["columns"] = dict(pair for text in given.get("columns", ()) for pair in _columns(text))
    # One flag may list several paths, with commas between.
    lists = (
        [text] if as_path(text).exists() else text.split(",") for text in given.pop("features", ())
    )
    return Dataset.open(features=[path for paths in lists for path in paths if path], **given)


def _columns(text: str) -> list[tuple[str, str]]:
    # A header may have a comma in it, so only one that comes before a role separates.
    pairs = [pair for pair in re.split(r",(?=\s*\w+\s*=)", text) if pair]
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"--columns takes ROLE=NAME, as in label=verb, not {bare[0]!r}.")
    return [(role.strip().lower(), name) for role, name in (pair.split("=", 1) for pair in pairs)]


def setting_changes(values: Values) -> dict[str, Any]:
    """Parses the values of `--set`, by key."""
    return dict(pair for assignment in values.set for pair in _setting(assignment))


def _setting(assignment: str) -> list[tuple[str, Any]]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
    return [(key.strip(), _parse_value(text))]


def _parse_value(text: str) -> Any:
    """Parses a number, true or false, a word, or a list of those in brackets."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [_parse_value(item) for item in text[1:-1].split(",") if item.strip()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)


KEYED: dict[str, Callable[[str], list[tuple[str, Any]]]] = {"columns": _columns, "set": _setting}
"""These flags may be repeated for different keys. Each has the parser of its keys and values."""
