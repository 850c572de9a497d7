"""What `propose` and `detect` share: their flags, and running a model over the videos."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from absl import flags

from bsn_jax.cli import cluster, encoding, inputs, overrides
from bsn_jax.cli.command import check_not_an_input, required_path
from bsn_jax.data.checks import wrong_stride
from bsn_jax.data.features import sequences
from bsn_jax.data.features.reading import Reader
from bsn_jax.data.files import AnyPath
from bsn_jax.data.results.writing import Results, check_output, write_results
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    text = functools.partial(flags.DEFINE_string, **own)
    text("model", None, "A run folder, from `bsn train` or `bsn import`.")
    text("output", None, "The file to write: .json, .csv, or .vtt with {video} in its name.")
    text("subset", None, "Only these videos of the annotations.")
    flags.DEFINE_integer("max_proposals", 100, "Rows for a video.", 1, 10**6, **own)
    flags.DEFINE_float("min_score", 0, "Leaves out rows with a lower score.", 0, 1, **own)
    inputs.define_data_flags(values, module)
    inputs.define_video_flag(values, module)
    overrides.define_flag(values, module)
    cluster.define_flags(values, module)


def prepare(
    values: flags.FlagValues, settings: tuple[str, ...], scratch: AnyPath | None = None
) -> tuple[Any, Reader]:
    """The model, and the reader of its input. `settings` are the keys that --set may change.

    `scratch` keeps the features of videos, for a command that reads them twice.
    """
    folder, output = required_path(values, "model"), required_path(values, "output")
    data, changes = inputs.Data.from_flags(values), overrides.setting_changes(values)
    source = data.required_source()
    inputs_too = [clip.path for clip in data.clips.values()]
    inputs_too += [folder / "run.json", folder / "training.json"]
    check_not_an_input(output, *data.paths, *inputs_too)

    from bsn_jax.temporal.runs import load

    model = load(folder)
    overrides.check_changeable(changes, model.config.updated(changes), settings)
    model = model.replace(config=model.config.with_overrides(changes))
    if source.kind == "curves":
        model = model.without_tem()
    elif model.input_kind == "curves":
        raise InputError(f"{folder} was trained on curves, so it needs --curves.")
    if data.clips:
        source = encoding.encoded(data, encoding.encoder_of_run(folder, model.encoder), scratch)
    has_stride = source.is_timed or data.timing.snippet_seconds or data.timing.snippet_frames
    if model.stride.given() and not has_stride:
        flags_text = " ".join(f"--{k}={v:g}" for k, v in model.stride.given().items())
        log.info("Timing as in training: %s", flags_text)
        data = dataclasses.replace(data, timing=data.timing.filled_from(model.stride))
    timings = data.timings(values.subset)
    check_output(output, len(timings))
    if (
        not data.clips
        and output.resolve().parent in [path.resolve() for path in data.paths]
        and output.stem in timings
    ):
        raise InputError(f"Writing {output} would overwrite an input. Choose another name.")
    return model, Reader(source, timings)


def write(
    values: flags.FlagValues,
    reader: Reader,
    model: Any,
    function: Callable[[Iterable[sequences.FeatureSequence]], Results],
) -> None:
    """Runs the function on every video, each on one host. The first host writes the results.

    The caller ends with `reader.settle`, which names the videos that were left out.
    """
    from bsn_jax.training import hosts

    output, names = required_path(values, "output"), list(reader.timings)
    # Videos are slow to read, so a bad one must not cost the results of the others.
    goes_on = values.skip_bad or reader.source.is_video
    if not goes_on:
        reader.settle(skip_bad=False)

    def on_some(names: Sequence[str]) -> Results:
        return function(reader.stream(names, model.channels, model.encoder))

    def results() -> Iterator[tuple[str, Any]]:
        for name, result in hosts.in_rounds(on_some, names):
            yield name, result.at_least(values.min_score)
        for problems, streamed in hosts.each(lambda: (reader.problems, reader.streamed)):
            reader.problems |= problems
            reader.streamed |= streamed
        if not goes_on or len(reader.bad()) == len(names):
            reader.settle(skip_bad=False)
        # Curves carry their own stride.
        if reader.source.kind == "features":
            for error in wrong_stride([summary.span for summary in reader.streamed.values()]):
                raise InputError(error)

    if hosts.is_first():
        write_results(output, results())
    else:
        collections.deque(results(), maxlen=0)
    log.info("Wrote the results of %d videos to %s.", len(names) - len(reader.bad()), output)
