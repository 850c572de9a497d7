"""`ImageSet`: annotated frames for the object detector, from a folder or from arrays."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any

from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, as_clips
from bsn_jax.objects.formats import voc, youtube_objects

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Annotated frames. Make one with `ImageSet.open` or `ImageSet.from_arrays`.

    Attributes:
        stills: Each frame with its true boxes.
        clips: By id, the videos that the stills are frames of. An image is a video of one frame.
    """

    stills: list[Still]
    clips: Mapping[str, Clip]

    @classmethod
    def open(cls, folder: PathName, subset: str | None, annotated: bool = True) -> "ImageSet":
        """Opens a folder in the layout of PASCAL VOC or of YouTube-Objects.

        Args:
            folder: The one that holds `ImageSets`, or `GroundTruth`.
            subset: Which of its images, such as "train".
            annotated: If false, the ground truth need not be there.
        """
        if subset not in (names := _subset_names(path := as_path(folder))) or not subset:
            problem = f"{path} has no subset {subset!r}" if subset else "`subset=` is required"
            raise InputError(f"{problem}. Choose from: {some_of(names)}.")
        if voc.is_voc(path):
            return cls(*voc.read_voc(path, subset, annotated))
        return cls(*youtube_objects.read_youtube_objects(path, subset))

    @classmethod
    def from_arrays(cls, images: Mapping[str, Any], boxes: Mapping[str, Boxes]) -> "ImageSet":
        """Takes images from memory.

        Args:
            images: By id, a uint8 array of height × width × 3, in RGB.
            boxes: By id, its objects, as from `Boxes.of(corners, labels)`.
        """
        clips = as_clips(images)
        if odd := [name for name in clips if name not in boxes or len(clips[name].images()) != 1]:
            raise InputError(f"Each id needs one image and its boxes, unlike {some_of(odd)}.")
        return cls([Still(n, 0, clip.images()[0], boxes[n]) for n, clip in clips.items()], clips)

    @classmethod
    def open_split(
        cls, folder: PathName, subset: str = "train", eval_subset: str = "auto"
    ) -> tuple["ImageSet", "ImageSet | None"]:
        """Opens the images to train on and the images to score on.

        Training images that are also scored, or in `test`, are left out.

        Args:
            folder: As in `open`.
            subset: The one to train on.
            eval_subset: The one to score on, or "none". With "auto" it is `val`, else `test`.
        """
        training, scored, known = cls.open(folder, subset), None, _subset_names(as_path(folder))
        # `trainval` has all of `val` on purpose, and `cat_test` is a part of `test`.
        words = re.sub("train(?=val|test)|(?<=val)(?=test)", " ", subset).replace("_", " ").split()
        names = [name for name in ("val", "test") if name in known and name not in words]
        name = next(iter(names), "none") if eval_subset == "auto" else eval_subset
        if name != "none":
            try:
                scored = cls.open(folder, name)
            except InputError as error:
                raise InputError(f"{error} With `eval_subset='none'`, nothing is scored.") from None
        elif eval_subset == "auto":
            log.info("There is no other subset `val` or `test`, so there will be no score.")
        test = cls.open(folder, "test", annotated=False) if "test" in names else None
        held_out = {still.image for part in (scored, test) if part for still in part.stills}
        if not (stills := [still for still in training.stills if still.image not in held_out]):
            raise InputError(f"All images of {subset} are test frames too. Choose another subset.")
        if shared := len(training.stills) - len(stills):
            log.info("Leaving out %d training images that are test frames too.", shared)
        return cls(stills, training.clips), scored


def _subset_names(folder: AnyPath) -> list[str]:
    if voc.is_voc(folder):
        # The lists of single classes, such as `cat_train`, come last.
        return sorted(voc.subsets(folder), key=lambda name: ("_" in name, name))
    if youtube_objects.is_youtube_objects(folder):
        return list(youtube_objects.SUBSETS)
    raise InputError(
        f"{folder} has neither VOC's ImageSets, Annotations and JPEGImages, nor YouTube-Objects' "
        "GroundTruth and Ranges. Give the folder that holds them."
    )
