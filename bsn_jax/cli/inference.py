"""What `propose` and `detect` share: their flags, and the model and videos that these name."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.sequences import Source
from bsn_jax.data.timeline import Timing
from bsn_jax.errors import InputError


def define_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    text = functools.partial(flags.DEFINE_string, **own)
    text("model", None, "A run folder, from `bsn train`.")
    text("output", None, "The JSON file to write.")
    text("annotations", None, "Names the videos, and gives their durations.")
    text("subset", None, "Only these videos of the annotations.")
    flags.DEFINE_integer("max_proposals", 100, "Rows for a video.", 1, 10**6, **own)
    inputs.define_source_flags(values, module)
    inputs.define_timing_flags(values, module)


@dataclasses.dataclass(frozen=True)
class Job:
    model: Path
    source: Source
    timings: dict[str, Timing]
    changes: dict[str, Any]
    output: Path

    @classmethod
    def from_flags(cls, values: flags.FlagValues) -> "Job":
        folder, output = required_path(values, "model"), required_path(values, "output")
        source, annotations = inputs.source(values), optional_path(values, "annotations")
        check_not_an_input(output, source.path, annotations, folder / "run.json")
        timings = inputs.timings(values, source)
        return cls(folder, source, timings, inputs.setting_changes(values), output)

    def load_model(self, settings: tuple[str, ...]) -> Any:
        """The model, ready for the source. `settings` are the keys that `--set` may change."""
        from bsn_jax.compiling import enable_cache
        from bsn_jax.temporal.runs import load

        enable_cache()
        model = load(self.model)
        config = model.config.updated(self.changes)
        if fixed := [key for key in self.changes if not key.startswith(settings)]:
            raise InputError(
                f"{fixed[0]} was fixed by training, or belongs to another command. Here --set "
                f"takes: {', '.join(key for key in config.flat() if key.startswith(settings))}."
            )
        model = model.replace(config=model.config.with_overrides(self.changes))
        if self.source.kind == "curves":
            return model.without_tem()
        if model.takes == "curves":
            raise InputError(f"{self.model} was trained on curves, so it needs --curves.")
        return model
