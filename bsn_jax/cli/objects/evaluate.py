"""Scores boxes on the annotated frames: recall, and AP for those with labels."""

import functools
from collections.abc import Iterable, Mapping

from absl import flags

from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.boxes import Boxes, read_boxes
from bsn_jax.data.files import write_json
from bsn_jax.data.ids import match_ids
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.boxes import Frames, evaluate_boxes
from bsn_jax.objects.formats.image_sets import read_image_set
from bsn_jax.objects.formats.stills import chosen_classes, of_classes


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("voc", None, "The ground truth, in the layout of VOC or of YouTube-Objects.")
    text("subset", None, "Which of its images.")
    text("boxes", None, "The ground truth as a CSV of boxes, in place of those two.")
    text("results", None, "The CSV of `bsn objects propose` or `detect`.")
    text("output", None, "A JSON file for the figures.")
    flags.DEFINE_list("classes", [], "Only these classes' objects.", flag_values=values)
    flags.DEFINE_float("iou", 0.5, "The overlap that counts as found.", 0.01, 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    path, output = required_path(values, "results"), optional_path(values, "output")
    voc, table = optional_path(values, "voc"), optional_path(values, "boxes")
    if output:
        check_not_an_input(output, path, table)
    if voc and not table:
        truth = {(s.video, s.frame): s.truth for s in read_image_set(voc, values.subset).stills}
    elif table and not (voc or values.subset):
        videos = read_boxes(table).items()
        truth = {(name, n): own for name, rows in videos for n, own in rows.by(rows.frames).items()}
    else:
        raise InputError("Give either --boxes, or --voc with --subset.")
    if path.suffix.lower() == ".json":
        raise InputError(f"This reads the CSV of boxes, not {path}. Write --output=FILE.csv.")
    results, names = read_boxes(path), list(dict.fromkeys(video for video, _ in truth))
    if not (matches := match_ids(names, results)):
        raise InputError(f"{path} has none of the videos {some_of(names, 3)}. Check the ids.")
    results = {name: results[match] for name, match in matches.items()}
    classes = chosen_classes(truth.values(), values.classes)
    figures, text = grade(truth, results, classes, values.iou)
    if output:
        write_json(output, figures)
    print(text)


def grade(
    truth: Frames, results: Mapping[str, Boxes], classes: Iterable[str], threshold: float = 0.5
) -> tuple[dict[str, float], str]:
    """The figures, and the same as text under a heading that says what was scored."""
    truth = {key: of_classes(boxes, classes) for key, boxes in truth.items()}
    scores = evaluate_boxes(truth, results, threshold)
    figures, objects = scores.metrics(), sum((~own.difficult).sum() for own in truth.values())
    lines = [f"{len(truth)} annotated frames, {objects} objects, at IoU {threshold:g}"]
    if missing := sorted({video for video, _ in truth} - results.keys()):
        lines.append(f"{len(missing)} videos have no results, and score 0: {some_of(missing, 3)}")
    labels = {label for boxes in results.values() for label in boxes.labels}
    if absent := [name for name in scores.curves if name not in labels]:
        lines.append(f"Never detected, and 0 in the mean (see --classes): {some_of(absent)}")
    lines += [f"  {name:11}{value:6.2f}" for name, value in figures.items() if "/" not in name]
    lines += ["AP by class, at all points and at 11"] * bool(scores.curves)
    for name in scores.curves:
        lines.append(f"  {figures[f'AP/{name}']:6.2f}  {figures[f'AP11/{name}']:6.2f}  {name}")
    return figures, "\n".join(lines)
