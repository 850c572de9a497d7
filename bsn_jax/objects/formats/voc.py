"""PASCAL VOC's folders: `ImageSets/Main/SUBSET.txt`, `Annotations` and `JPEGImages`."""

import math
from xml.etree import ElementTree

from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.data.files import (
    MAX_ANNOTATION_BYTES,
    AnyPath,
    read_bytes,
    read_text,
    visible_children,
)
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import IMAGE_ENDINGS, Clip

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def is_voc(folder: AnyPath) -> bool:
    return (folder / "ImageSets").is_dir()


def subsets(folder: AnyPath) -> dict[str, AnyPath]:
    """Finds each subset's list of ids, in `ImageSets/Main` or in `ImageSets` itself."""
    lists = folder / "ImageSets"
    return _by_stem(lists, (".txt",)) | _by_stem(lists / "Main", (".txt",))


def read_voc(folder: AnyPath, subset: str, annotated: bool) -> tuple[list[Still], dict[str, Clip]]:
    """Reads a subset's stills, and makes each image a video of one frame."""
    images, listing = _by_stem(folder / "JPEGImages", IMAGE_ENDINGS), subsets(folder)[subset]
    annotations = _by_stem(folder / "Annotations", (".xml",))
    names = _listed(listing, images)
    if missing := [repr(name) for name in names if name not in images]:
        raise InputError(f"{listing} names images that JPEGImages lacks: {some_of(missing)}.")
    stills = []
    for name in names:
        path = annotations.get(name, folder / "Annotations" / f"{name}.xml")
        truth, size = read_annotation(path) if annotated else (Boxes.of([]), None)
        stills.append(Still(name, 0, images[name], truth, size))
    return stills, {name: Clip(images[name]) for name in names}


def _by_stem(folder: AnyPath, endings: tuple[str, ...]) -> dict[str, AnyPath]:
    files = visible_children(folder) if folder.is_dir() else []
    return {file.stem: file for file in files if file.suffix.lower() in endings}


def _listed(path: AnyPath, images: dict[str, AnyPath]) -> list[str]:
    """Reads a subset's ids. A line has an id, a file's name, or an id and then 1, 0 or −1."""
    stems = {file.name: stem for stem, file in images.items()}
    names = []
    for line in filter(None, map(str.strip, read_text(path).splitlines())):
        if line not in images and line.split()[-1] in ("1", "0", "-1"):
            line = line.rsplit(maxsplit=1)[0]
        names.append(line if line in images else stems.get(line, line))
    if not names:
        raise InputError(f"{path} names no images.")
    return list(dict.fromkeys(names))


def read_annotation(path: AnyPath) -> tuple[Boxes, tuple[float, float] | None]:
    """Reads the objects and the image's size. VOC counts from 1, and includes the high corner."""
    content = read_bytes(path, MAX_ANNOTATION_BYTES)
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML in UTF-8: {error}.") from None
    if root.tag != "annotation":
        raise InputError(f"{path} is no VOC annotation: its root is <{root.tag}>.")
    corners, labels, difficult = [], [], []
    for number, node in enumerate(root.findall("object"), start=1):
        try:
            names = "xmin", "ymin", "xmax", "ymax"
            x0, y0, x1, y1 = (float(node.findtext(f"bndbox/{name}", "")) for name in names)
            difficult.append(_FLAGS[node.findtext("difficult", "").strip().lower()])
            labels.append(parse_label(node.findtext("name")))
            if not (labels[-1] and x0 <= x1 and y0 <= y1 and math.isfinite(x0 + y0 + x1 + y1)):
                raise ValueError
        except (ValueError, KeyError):
            raise InputError(
                f"{path}: object {number} needs a <name>, a <bndbox> of numbers with xmin ≤ xmax "
                "and ymin ≤ ymax, and no <difficult> but 0 or 1."
            ) from None
        corners.append([x0 - 1, y0 - 1, x1, y1])
    sides = (root.findtext(f"size/{name}", "").strip() for name in ("width", "height"))
    width, height = (float(side) if side.isdecimal() else 0 for side in sides)
    size = (width, height) if width and height else None
    return Boxes.of(corners, labels, difficult=difficult), size
