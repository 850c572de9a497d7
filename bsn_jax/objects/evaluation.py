"""`objects.evaluate`: from true and found boxes to scores."""

from collections.abc import Iterable, Mapping

from bsn_jax.data.boxes import Boxes, of_classes, read_boxes, selected_classes
from bsn_jax.data.files import PathName, optional_path, write_json
from bsn_jax.data.ids import match_ids
from bsn_jax.data.outputs import check_outputs
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.boxes import Frames, evaluate_boxes
from bsn_jax.metrics.scores import SCORES_FORM, Scores
from bsn_jax.objects.formats.image_sets import ImageSet


def evaluate(
    truth: ImageSet | PathName | Mapping[str, Boxes],
    results: PathName | Mapping[str, Boxes],
    *,
    classes: Iterable[str] = (),
    iou: float = 0.5,
    output: PathName | None = None,
    overwrite: bool = False,
) -> Scores:
    """Scores boxes on the annotated frames: their recall, and AP and F1 if they have labels.

    Args:
        truth: An `ImageSet`, a CSV file of boxes, or `Boxes` by video.
        results: A CSV file of boxes, or `Boxes` by video.
        classes: Only these classes count. By default, the classes that the results have.
        iou: The intersection over union at which a box has found an object.
        output: A JSON file for the figures.
        overwrite: Whether that file may replace an input, or a file of another form.
    """
    check_outputs([(path := optional_path(output), SCORES_FORM)], [truth, results], overwrite)
    if isinstance(truth, ImageSet):
        frames = {(still.video, still.frame): still.truth for still in truth.stills}
    else:
        videos = read_boxes(truth).items()
        frames = {
            (name, n): boxes for name, rows in videos for n, boxes in rows.by(rows.frames).items()
        }
    if not isinstance(results, Mapping) and str(results).lower().endswith(".json"):
        raise InputError(f"This reads the CSV of boxes, not {results}. Write `output='FILE.csv'`.")
    found, names = read_boxes(results), list(dict.fromkeys(video for video, _ in frames))
    if not (stored_ids := match_ids(names, found)) and found:
        raise InputError(f"The results have none of the videos {some_of(names, 3)}. Check the ids.")
    labels = {label for boxes in found.values() for label in boxes.labels}
    found = {name: found[stored] for name, stored in stored_ids.items()}
    annotated = selected_classes(frames.values(), classes := tuple(classes))
    if classes or not any(labels):
        scored = annotated
    elif not (scored := tuple(name for name in annotated if name in labels)):
        raise InputError(
            f"The results' labels ({some_of(sorted(labels), 3)}) are none of the annotated classes "
            f"({some_of(annotated, 3)}). Use the same names in both."
        )
    if classes:
        found = {name: of_classes(boxes, ("", *scored)) for name, boxes in found.items()}
    scores = score_boxes(frames, found, scored, iou)
    if others := [name for name in annotated if name not in scored]:
        note = f"Not in the results, so not scored (see `classes=`): {some_of(others)}"
        scores.notes.append(note)
    if path:
        write_json(path, scores.figures)
    return scores


def score_boxes(
    truth: Frames, results: Mapping[str, Boxes], classes: tuple[str, ...], iou: float = 0.5
) -> Scores:
    """Scores the results on the annotated frames, and notes what the results lack."""
    labels = {label for boxes in results.values() for label in boxes.labels}
    truth = {key: of_classes(boxes, (*classes, *labels)) for key, boxes in truth.items()}
    scores = evaluate_boxes(truth, results, iou, labelled=labels != {""})
    objects = sum((~boxes.difficult).sum() for boxes in truth.values())
    notes = [f"{len(truth)} annotated frames, {objects} objects, at IoU {iou:g}"]
    if missing := sorted({video for video, _ in truth} - results.keys()):
        notes.append(f"{len(missing)} videos have no boxes in the results: {some_of(missing, 3)}")
    if absent := [name for name in scores.curves if name not in labels]:
        notes.append(f"Never detected, and 0 in the mean: {some_of(absent)}")
    return Scores(scores.metrics(), notes)
