"""Finds each video's cuts and key frames. It needs no model."""

import dataclasses
import logging
from typing import Any

from absl import flags

from bsn_jax.cli import inputs, overrides
from bsn_jax.cli.command import check_not_an_input, required_path
from bsn_jax.cli.objects.batch import Batch
from bsn_jax.data.clips import find_clips
from bsn_jax.data.files import write_json
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.video.extra import require_video_extra

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    inputs.define_video_flag(values, __name__)
    flags.DEFINE_string("output", None, "The JSON file to write.", **own)
    flags.DEFINE_string("config", "default", "`default`, `paper`, or a .py file.", **own)
    flags.DEFINE_bool("skip_bad", False, "Ends with status 0 despite bad videos.", **own)
    overrides.define_flag(values, __name__)


def run(values: flags.FlagValues) -> None:
    path, output = required_path(values, "videos"), required_path(values, "output")
    require_video_extra()
    from bsn_jax.objects.shots.cuts import find_shots
    from bsn_jax.video.decoding import read_frames

    changes = overrides.setting_changes(values)
    config = get_config(values.config).updated(changes)
    overrides.check_changeable(changes, ObjectsConfig(), ("shots.",))
    batch = Batch(find_clips(path))
    check_not_an_input(output, *(clip.path for clip in batch.clips.values()))

    def shots_of(name: str) -> dict[str, list[int]]:
        shots = find_shots(read_frames(dataclasses.replace(batch.clips[name], fps=1)), config.shots)
        return {"cuts": shots.cuts, "key_frames": shots.key_frames}

    write_json(output, found := dict(batch.map(shots_of)))
    log.info("Wrote the shots of %d videos to %s.", len(found), output)
    batch.settle(values.skip_bad)
