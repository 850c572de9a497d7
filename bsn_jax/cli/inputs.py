"""The flags that several commands take: where the inputs are, their timing, and the config."""

import ast
from typing import Any

from absl import flags

from bsn_jax.cli.command import optional_path
from bsn_jax.data.annotations import Video, of_classes, read_annotations
from bsn_jax.data.sequences import Source
from bsn_jax.data.timeline import Timing
from bsn_jax.errors import InputError

_TIMING_FLAGS = {
    "snippet_seconds": "Seconds from one snippet to the next.",
    "fps": "Frames a second, for curves with a `frame` column.",
    "duration": "The video's length in seconds, for a single file.",
}


def define_source_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    flags.DEFINE_string("features", None, "A folder of ID.npy files, snippets × channels.", **own)
    flags.DEFINE_string("curves", None, "A folder of ID.csv files with TEM's outputs.", **own)
    flags.DEFINE_multi_string("set", [], "KEY=VALUE: changes one setting. Repeatable.", **own)


def define_timing_flags(values: flags.FlagValues, module: str) -> None:
    for name, text in _TIMING_FLAGS.items():
        flags.DEFINE_float(name, None, text, flag_values=values, module_name=module)


def define_class_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    flags.DEFINE_list("classes", [], "Only these classes' instances, and their videos.", **own)
    flags.DEFINE_list("other_classes_than", [], "Only the classes that are not listed here.", **own)


def with_chosen_classes(values: flags.FlagValues, videos: list[Video]) -> list[Video]:
    if values.classes and values.other_classes_than:
        raise InputError("Give either --classes or --other_classes_than.")
    names = values.classes or values.other_classes_than
    return of_classes(videos, names, keep=bool(values.classes)) if names else videos


def source(values: flags.FlagValues) -> Source:
    features, curves = optional_path(values, "features"), optional_path(values, "curves")
    if features and not curves:
        return Source("features", features)
    if curves and not features:
        return Source("curves", curves)
    raise InputError("Give either --features or --curves.")


def timings(values: flags.FlagValues, inputs: Source) -> dict[str, Timing]:
    """The videos to run on, each with what the annotations and the flags say about its times."""
    given = {name: values[name].value for name in _TIMING_FLAGS if values[name].value is not None}
    if len(given) > 1:
        raise InputError("Give only one of --snippet_seconds, --fps and --duration.")
    timing, files = Timing(**given), inputs.files()
    if timing.duration and len(files) > 1:
        raise InputError(
            f"--duration describes one video, but {inputs.path} holds {len(files)}. "
            "Give --snippet_seconds or --annotations."
        )
    if not (path := optional_path(values, "annotations")):
        if values.subset:
            raise InputError("--subset needs --annotations.")
        if not given:
            raise InputError(
                f"The times of {inputs.path} are unknown. "
                "Give --annotations, or one of --snippet_seconds, --fps and --duration."
            )
        return dict.fromkeys(files, timing)
    videos = {video.id: video for video in read_annotations(path).subset(values.subset)}
    names = files if inputs.path.is_file() else videos
    if unknown := names.keys() - videos.keys():
        raise InputError(f"{path} has no video {unknown.pop()!r} in this subset.")
    return {name: timing.filled_from(videos[name].timing) for name in names}


def setting_changes(values: flags.FlagValues) -> dict[str, Any]:
    """The values of `--set`, by key."""
    changes = {}
    for assignment in values.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        changes[key.strip()] = _parse_value(text)
    return changes


def _parse_value(text: str) -> Any:
    """A number, true or false, a word, or a list of those in brackets."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [_parse_value(item) for item in text[1:-1].split(",") if item.strip()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)
