"""Opens a subset of annotated frames in either layout."""

from bsn_jax.data.files import AnyPath
from bsn_jax.errors import InputError, some_of
from bsn_jax.objects.formats import voc, youtube_objects
from bsn_jax.objects.formats.stills import ImageSet


def subset_names(folder: AnyPath) -> list[str]:
    if voc.is_voc(folder):
        # The lists of single classes, such as `cat_train`, come last.
        return sorted(voc.subsets(folder), key=lambda name: ("_" in name, name))
    if youtube_objects.is_youtube_objects(folder):
        return list(youtube_objects.SUBSETS)
    raise InputError(
        f"{folder} has neither VOC's ImageSets, Annotations and JPEGImages, nor YouTube-Objects' "
        "GroundTruth and Ranges. Give the folder that holds them."
    )


def read_image_set(folder: AnyPath, subset: str | None, annotated: bool = True) -> ImageSet:
    """Unless `annotated`, the ground truth may be left out."""
    if subset not in (names := subset_names(folder)) or not subset:
        problem = f"{folder} has no subset {subset!r}" if subset else "--subset is required"
        raise InputError(f"{problem}. Choose from: {some_of(names)}.")
    if voc.is_voc(folder):
        return voc.read_voc(folder, subset, annotated)
    return youtube_objects.read_youtube_objects(folder, subset)
