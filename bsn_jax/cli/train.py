"""Trains BSN on annotated videos, and scores it on another subset. Run again, it continues."""

import contextlib
import functools
import logging

from absl import flags

from bsn_jax.cli import cluster, encoding, inputs, overrides
from bsn_jax.cli.check import read_checked
from bsn_jax.cli.command import required_path
from bsn_jax.data.annotations.videos import Annotations, Video, of_classes
from bsn_jax.data.features.sources import Source
from bsn_jax.data.files import remove_tree
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.metrics.proposals import check_scorable
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.recipes import RECIPES, get_config
from bsn_jax.video.config import EncoderConfig

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    number = functools.partial(flags.DEFINE_float, lower_bound=0, flag_values=values)
    text("workdir", None, "The run folder.")
    text("subset", None, "The subset to train on. By default, `training` or `train`.")
    text("eval_subset", "auto", "The subset to score on at the end; `none` for no score.")
    text("config", "default", f"One of {', '.join(RECIPES)}; or a .py file.")
    flags.DEFINE_integer("seed", 0, "Of all random choices.", 0, 2**31 - 1, flag_values=values)
    flags.DEFINE_bool(
        "unseen", False, "Scores only the classes not in --classes.", flag_values=values
    )
    number("checkpoint_seconds", 60, "From one checkpoint to the next.")
    number("memory_gb", None, "Data beyond this is streamed; with 0, all. By default, what fits.")
    overrides.define_flag(values, __name__)
    inputs.define_data_flags(values, __name__)
    inputs.define_video_flag(values, __name__)
    inputs.define_class_flags(values, __name__)
    cluster.define_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    required_path(values, "workdir")
    changes = overrides.setting_changes(values)
    encoder_changes = {k: changes.pop(k) for k in list(changes) if k.startswith(encoding.PREFIX)}
    config = get_config(values.config).with_overrides(changes)
    data = inputs.Data.from_flags(values)
    if encoder_changes and not data.clips:
        raise InputError(f"{next(iter(encoder_changes))} has no effect without --videos.")
    encoder = encoding.encoder_config(encoder_changes, values) if data.clips else None
    annotations, source = data.required_annotations(), data.required_source()
    subset = values.subset or ("train" if "train" in annotations.subset_names() else "training")
    videos = data.timed(inputs.with_chosen_classes(values, annotations.subset(subset)))
    scored = data.timed(_videos_to_score(annotations, source, subset, values.eval_subset))
    if values.unseen:
        if not values.classes:
            raise InputError("--unseen scores on the classes that --classes leaves out. Give that.")
        scored = of_classes(scored, values.classes, keep=False)
    if scored:
        check_scorable(scored, config.protocol)
    with cluster.running(values):
        _train(values, config, encoder, data, videos, scored)


def _train(
    values: flags.FlagValues,
    config: Config,
    encoder_config: EncoderConfig | None,
    data: inputs.Data,
    videos: list[Video],
    scored: list[Video],
) -> None:
    from bsn_jax.cli.scoring import score
    from bsn_jax.temporal import corpus, runs, training
    from bsn_jax.training import hosts, run_files
    from bsn_jax.training import run as workdir
    from bsn_jax.training.fitting import Trainer, memory_for_data
    from bsn_jax.training.logs import Logs

    folder, source = required_path(values, "workdir"), data.required_source()
    identity = {"seed": values.seed, "takes": source.kind} | config.used()
    identity |= encoding.prefixed(encoder_config) if encoder_config else {}
    # Before the data is read, which may take long.
    hosts.on_first(lambda: workdir.check_belongs(folder, identity))
    if encoder_config:
        source = encoding.for_training(values, encoder_config, data, videos, folder)
    memory = memory_for_data() if values.memory_gb is None else 1e9 * values.memory_gb
    sequences, summaries = read_checked(
        source, videos, values.skip_bad, memory, hosts.spread, scored
    )
    videos, scored = (
        [video for video in part if video.id in summaries] for part in (videos, scored)
    )
    examples = corpus.make_examples(videos, sequences.values())
    identity["data"] = corpus.fingerprint(examples, {n: o.checksum for n, o in summaries.items()})
    to_score = [sequences[video.id] for video in scored]
    encoder, stride = summaries[videos[0].id].encoder, data.timing.stride()
    if encoder:
        stride = Timing(snippet_seconds=examples[0].timeline.snippet_seconds)
    del sequences, summaries  # They add up, for hundreds of thousands of videos.
    trainer = Trainer(values.seed, folder / "checkpoints", values.checkpoint_seconds, memory)
    with contextlib.ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(workdir.claimed(folder, identity))
            if not (folder / "metrics.json").exists() and (
                scored or not run_files.is_finished(folder)
            ):
                trainer.logs = stack.enter_context(contextlib.closing(Logs(folder / "logs")))

        hosts.on_first(begin)
        if model := hosts.on_first(lambda: run_files.is_finished(folder) and runs.load(folder)):
            log.info("%s is trained already.", folder)
        else:
            model = training.train(config, examples, source.kind, trainer)
            model = model.replace(stride=stride, encoder=encoder)
            hosts.on_first(lambda: encoding.pass_on_encoder(source, encoder, folder))
            hosts.on_first(lambda: runs.save(model, folder))
            log.info("Saved the model in %s.", folder)
        hosts.on_first(lambda: remove_tree(folder / "checkpoints"))
        if not scored:
            return
        figures, text = score(model, examples, scored, to_score)

        def report() -> None:
            if trainer.logs:
                trainer.logs.write("Score", 0, figures)
            run_files.save_metrics(figures, folder)
            print(text)

        hosts.on_first(report)


def _videos_to_score(
    annotations: Annotations, source: Source, trained_on: str, name: str
) -> list[Video]:
    """The named subset or, for `auto`, another one with ground truth and files."""
    if name == "none":
        return []
    if name != "auto":
        if not annotations.subset_names():
            raise InputError(f"{annotations.path} names no subsets, so none can be scored.")
        return annotations.subset(name)
    others = [other for other in annotations.subset_names() if other != trained_on.casefold()]
    # Validation sets first: a test set is for the very end.
    for other in sorted(others, key=lambda other: not other.startswith("val")):
        videos = [video for video in annotations.subset(other) if len(video.segments)]
        if match_ids([video.id for video in videos], source.ids):
            return videos
    log.info("No other subset has annotations and %s, so there will be no score.", source.kind)
    return []
