"""Files whose name ends in their subset, such as Diving_val.txt or anet_anno_train.json."""

import re

from bsn_jax.data.files import AnyPath, visible_children

_SPLIT_STEM = re.compile(r".*_(train|val|validation|test)", re.IGNORECASE)
_SUBSET_OF_SPLIT = {"train": "training", "val": "validation"}


def split_files(path: AnyPath, ending: str) -> list[AnyPath]:
    """Such files in a folder and its sub-folders, or the path itself if it is one."""
    children = visible_children(path) if path.is_dir() else [path]
    files = (
        f for child in children for f in (visible_children(child) if child.is_dir() else [child])
    )
    return [f for f in files if f.suffix.lower() == ending and _SPLIT_STEM.fullmatch(f.stem)]


def split_of(file: AnyPath) -> tuple[str, str]:
    """What comes before the subset in the file's name, and the subset."""
    name, _, split = file.stem.rpartition("_")
    return name, _SUBSET_OF_SPLIT.get(split.lower(), split.lower())
