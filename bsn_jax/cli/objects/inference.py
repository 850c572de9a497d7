"""What `objects propose` and `objects detect` share: their flags, and the run over all videos."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

from absl import flags

from bsn_jax.cli import cluster, inputs, overrides
from bsn_jax.cli.command import check_empty, check_not_an_input, optional_path, required_path
from bsn_jax.cli.objects.batch import Batch
from bsn_jax.data.boxes import write_boxes
from bsn_jax.data.clips import Clip, find_clips
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.objects.formats.coco import Found, write_coco
from bsn_jax.objects.formats.image_sets import read_image_set
from bsn_jax.video.extra import require_video_extra

log = logging.getLogger(__name__)

_SETTINGS = "shots.", "tracking.", "detection.", "ranker.overlap"


def define_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    text = functools.partial(flags.DEFINE_string, **own)
    text("model", None, "A run folder, from `bsn objects train`.")
    inputs.define_video_flag(values, module)
    text("voc", None, "A folder in the layout of VOC or of YouTube-Objects, in place of videos.")
    text("subset", None, "Which of its images.")
    text("output", None, "The file to write: .csv, or .json for COCO's form.")
    text("drawn", None, "A new folder, for copies of the videos with their boxes drawn.")
    flags.DEFINE_float("drawn_score", 0.5, "Only boxes from this score on are drawn.", 0, 1, **own)
    flags.DEFINE_float("fps", None, "Frames a second, for drawing a folder of frames.", **own)
    flags.DEFINE_integer("max_proposals", 20, "Rows for a frame.", 1, 1000, **own)
    flags.DEFINE_float("min_score", 0, "Leaves out rows with a lower score.", 0, 1, **own)
    flags.DEFINE_bool("skip_bad", False, "Ends with status 0 despite bad videos.", **own)
    overrides.define_flag(values, module)
    cluster.define_flags(values, module)


def run(values: flags.FlagValues, labelled: bool) -> None:
    folder, output = required_path(values, "model"), required_path(values, "output")
    require_video_extra()
    batch, drawn = Batch(_clips(values)), optional_path(values, "drawn")
    check_not_an_input(output, *(clip.path for clip in batch.clips.values()))
    check_not_an_input(output, folder / "run.json", folder / "training.json")
    if drawn:
        check_empty(drawn)
    fps, changes = Timing(fps=values.fps).fps, overrides.setting_changes(values)
    with cluster.running(values):
        from bsn_jax.objects.finding import USUAL_FPS, find_objects
        from bsn_jax.objects.formats.drawing import write_drawn
        from bsn_jax.objects.runs import load_detector
        from bsn_jax.training import hosts
        from bsn_jax.video.decoding import read_frames

        detector = load_detector(folder)
        detector = dataclasses.replace(detector, config=detector.config.updated(changes))
        overrides.check_changeable(changes, detector.config, _SETTINGS)

        def find(name: str) -> Found:
            clip = dataclasses.replace(batch.clips[name], fps=fps or USUAL_FPS)
            boxes = find_objects(detector, clip, values.max_proposals, labelled)
            boxes = boxes.at(boxes.scores >= values.min_score)
            if drawn:
                write_drawn(drawn, name, clip, boxes.at(boxes.scores >= values.drawn_score))
            height, width, _ = next(read_frames(clip)).rgb(None).shape
            return Found(name, boxes, [image.name for image in clip.images()], (width, height))

        results = (found for _, found in batch.map(find, hosts.in_rounds))
        if not hosts.is_first():
            collections.deque(results, maxlen=0)
        elif output.suffix.lower() == ".json":
            write_coco(output, results, detector.classes if labelled else ())
        else:
            write_boxes(output, (found[:2] for found in results))
        log.info(
            "Wrote the boxes of %d videos to %s.", len(batch.clips) - len(batch.problems), output
        )
        batch.settle(values.skip_bad)


def _clips(values: flags.FlagValues) -> Mapping[str, Clip]:
    videos, voc = optional_path(values, "videos"), optional_path(values, "voc")
    if videos and not (voc or values.subset):
        return find_clips(videos)
    if voc and not videos:
        return read_image_set(voc, values.subset, annotated=False).clips
    raise InputError("Give either --videos, or --voc with --subset.")
