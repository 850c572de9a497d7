"""Trains the ranker and the classifier, and scores them on another subset."""

import contextlib
import functools
import hashlib
import logging

from absl import flags

from bsn_jax.cli import cluster, overrides
from bsn_jax.cli.command import required_path
from bsn_jax.cli.objects.batch import Batch
from bsn_jax.cli.objects.evaluate import grade
from bsn_jax.data.files import AnyPath, remove_tree
from bsn_jax.errors import InputError
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.formats.image_sets import read_image_set, subset_names
from bsn_jax.objects.formats.stills import ImageSet, Still, chosen_classes, of_classes
from bsn_jax.video.extra import require_video_extra

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("voc", None, "A folder in the layout of VOC or of YouTube-Objects.")
    text("subset", "train", "The subset to train on.")
    text("eval_subset", "auto", "The subset to score on at the end; `none` for no score.")
    text("workdir", None, "The run folder.")
    text("config", "default", "`default`, `paper`, or a .py file.")
    flags.DEFINE_list("classes", [], "Only these. All else is background.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Of all random choices.", 0, 2**31 - 1, flag_values=values)
    about = "From one checkpoint to the next."
    flags.DEFINE_float("checkpoint_seconds", 60, about, lower_bound=0, flag_values=values)
    overrides.define_flag(values, __name__)
    cluster.define_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    required_path(values, "workdir")
    require_video_extra()
    config = get_config(values.config).updated(overrides.setting_changes(values))
    stills, scored = _split(required_path(values, "voc"), values.subset, values.eval_subset)
    classes = chosen_classes((still.truth for still in stills), values.classes)
    stills = [still._replace(truth=of_classes(still.truth, classes)) for still in stills]
    if scored and not any(
        (~of_classes(still.truth, classes).difficult).any() for still in scored.stills
    ):
        log.info("The other subset has no objects of these classes, so there will be no score.")
        scored = None
    with cluster.running(values):
        _train(values, config, stills, classes, scored)


def _split(folder: AnyPath, subset: str, eval_subset: str) -> tuple[list[Still], ImageSet | None]:
    """The training images, without those that are scored or in `test`; and what is scored."""
    stills, scored = read_image_set(folder, subset).stills, None
    own, others = {still.path for still in stills}, {}
    # `trainval` has all of `val` on purpose.
    names = [
        name for name in ("val", "test") if name in subset_names(folder) and name not in subset
    ]
    for name in names + [eval_subset] * (eval_subset not in ("auto", "none")):
        others[name] = {still.path for still in read_image_set(folder, name, False).stills}
    chosen = next(iter(others), "none") if eval_subset == "auto" else eval_subset
    if chosen != "none":
        try:
            scored = read_image_set(folder, chosen)
        except InputError as error:
            raise InputError(f"{error} With --eval_subset=none, nothing is scored.") from None
    elif eval_subset == "auto":
        log.info("There is no other subset `val` or `test`, so there will be no score.")
    held_out = others.get("test", set()) | others.get(chosen, set())
    if shared := len(own & held_out):
        log.info("Leaving out %d training images that are test frames too.", shared)
    if own <= held_out:
        raise InputError(f"All images of {subset} are test frames too. Choose another subset.")
    return [still for still in stills if still.path not in held_out], scored


def _train(
    values: flags.FlagValues,
    config: ObjectsConfig,
    stills: list[Still],
    classes: tuple[str, ...],
    scored: ImageSet | None,
) -> None:
    from bsn_jax.objects import runs, training
    from bsn_jax.objects.finding import find_objects
    from bsn_jax.training import hosts, run_files
    from bsn_jax.training import run as workdir
    from bsn_jax.training.fitting import Trainer
    from bsn_jax.training.logs import Logs

    folder = required_path(values, "workdir")
    identity = {"seed": values.seed, "takes": "images", "classes": classes} | config.flat()
    hosts.on_first(lambda: workdir.check_belongs(folder, identity))
    digests = "".join(hosts.spread(training.checked_digest, stills))
    identity["data"] = hashlib.sha256(digests.encode()).hexdigest()
    trainer = Trainer(values.seed, folder / "checkpoints", values.checkpoint_seconds)
    with contextlib.ExitStack() as stack:

        def begin() -> bool:
            stack.enter_context(workdir.claimed(folder, identity))
            if not (is_finished := run_files.is_finished(folder)):
                trainer.logs = stack.enter_context(contextlib.closing(Logs(folder / "logs")))
            return is_finished

        if hosts.on_first(begin):
            log.info("%s is trained already.", folder)
            detector = hosts.on_first(lambda: runs.load_detector(folder))
        else:
            detector = training.train(config, stills, classes, trainer)
            hosts.on_first(lambda: runs.save(detector, folder))
            log.info("Saved the model in %s.", folder)
        hosts.on_first(lambda: remove_tree(folder / "checkpoints"))
        if not scored:
            return
        batch = Batch(scored.clips)
        found = dict(batch.map(lambda n: find_objects(detector, scored.clips[n]), hosts.in_rounds))
        batch.settle(skip_bad=True)
        truth = {(still.video, still.frame): still.truth for still in scored.stills}
        figures, text = grade(truth, found, classes)
        hosts.on_first(lambda: run_files.save_metrics(figures, folder))
        hosts.on_first(lambda: print(text))
