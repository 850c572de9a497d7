"""Writes boxes as COCO JSON: a data set whose annotations have a `score` and a `track_id`."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from bsn_jax.data.boxes import Boxes
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like

_START = '{"info": {}, "annotations": ['
COCO_FORM = begins_like(re.escape(_START))


class CocoVideo(NamedTuple):
    video: str
    boxes: Boxes
    frames: int
    files: list[str]
    """The name of each frame's image. It is empty for a video file."""
    size: tuple[int, int]


def write_coco(path: AnyPath, videos: Iterable[CocoVideo], classes: tuple[str, ...]) -> None:
    """Writes the videos as one data set, with ids from 1. A box without a class is an "object"."""
    images: list[dict[str, object]] = []
    categories, count = {name: i for i, name in enumerate(classes or ("object",), start=1)}, 0
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write(_START)
        for video, boxes, frames, files, (width, height) in videos:
            by_frame, nothing = boxes.by(boxes.frames), Boxes.of([])
            for frame in range(frames):
                shown = by_frame.get(frame, nothing)
                name = files[frame] if files else f"{video}/{frame:08}.jpg"
                place = {"file_name": name, "video": video, "frame": frame}
                images.append({"id": len(images) + 1, "width": width, "height": height} | place)
                columns = shown.tracks, shown.labels, shown.scores, shown.corners.round(1)
                for track, label, score, (x0, y0, x1, y1) in zip(
                    *(column.tolist() for column in columns), strict=True
                ):
                    row = {
                        "id": (count := count + 1),
                        "image_id": len(images),
                        "category_id": categories[label or "object"],
                        "bbox": [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)],
                        "area": round((x1 - x0) * (y1 - y0), 1),
                        "iscrowd": 0,
                        "score": float(f"{score:.6g}"),
                        "track_id": track,
                    }
                    file.write(f"{',' if count > 1 else ''}\n{json.dumps(row)}")
        named = [{"id": number, "name": name} for name, number in categories.items()]
        file.write(f'\n], "images": {json.dumps(images)}, "categories": {json.dumps(named)}}}\n')
