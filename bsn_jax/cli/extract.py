"""Turns videos into features. Run again, it skips those that are finished."""

import functools
import logging

from absl import flags

from bsn_jax.cli import cluster, encoding, inputs, overrides
from bsn_jax.cli.command import optional_path, required_path
from bsn_jax.data.clips import find_clips
from bsn_jax.data.features.reading import Reader
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.video.extra import require_video_extra

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    number = functools.partial(flags.DEFINE_float, flag_values=values)
    inputs.define_video_flag(values, __name__)
    text("output", None, "The folder for the features.")
    text("model", None, "A run folder, whose encoder is used in place of the settings.")
    number("snippet_seconds", None, "Seconds from one snippet to the next.")
    number("fps", None, "Frames a second, for folders of frames.")
    flags.DEFINE_bool(
        "skip_bad", False, "Ends with status 0 despite bad videos.", flag_values=values
    )
    overrides.define_flag(values, __name__)
    cluster.define_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    path, output = required_path(values, "videos"), required_path(values, "output")
    require_video_extra()
    clips, timing = find_clips(path), Timing(fps=values.fps)
    model = optional_path(values, "model")
    config = encoding.encoder_config(overrides.setting_changes(values), values)
    if model and (values.set or values.snippet_seconds):
        raise InputError("--model brings its own encoder. Drop --set and --snippet_seconds.")
    if config.fine_tune:
        raise InputError("`bsn train --videos` fine-tunes. Then give its run folder as --model.")
    if (output.exists() and not output.is_dir()) or (output / "training.json").exists():
        raise InputError(f"{output} is a file or a run. Give a folder for the features.")
    with cluster.running(values):
        from bsn_jax.training import hosts
        from bsn_jax.video.encoder import Encoder
        from bsn_jax.video.encoder_files import load_encoder, save_encoder
        from bsn_jax.video.extraction import video_source

        encoder = hosts.on_first(
            lambda: load_encoder(model) if model else Encoder.pretrained(config)
        )
        hosts.on_first(lambda: save_encoder(encoder, output))
        reader = Reader(
            video_source(str(path), clips, encoder, output), dict.fromkeys(clips, timing)
        )
        _, summaries = reader.scan(memory=0, spread=hosts.spread)
        log.info("%s has the features of %d of the %d videos.", output, len(summaries), len(clips))
        reader.settle(values.skip_bad)
