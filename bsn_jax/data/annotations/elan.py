"""ELAN's .eaf: tiers of annotations on one recording, in milliseconds.

An annotation must have a length. So points are written as brief annotations, on tiers of a type
that marks them, and are read as their starts.
"""

import dataclasses
import datetime
import mimetypes
import os
import re
import urllib.parse
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from bsn_jax.data.annotations import tiers
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video, parse_subset
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.ids import MEDIA_ENDING, match_ids, parts_of
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.sheets import in_xml
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

_START = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Written by bsn-jax -->\n'
RESULTS_FORM = begins_like(re.escape(_START))
"""ELAN drops the comment when it saves, so corrected files don't have this form."""
_SEGMENT_TYPE, _POINT_TYPE = "default-lt", "bsn-point"
_POINT_SECONDS = 0.04
_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}


def recognises(file: AnnotationFile) -> bool:
    return file.suffix == ".eaf"


def read(file: AnnotationFile) -> list[Video]:
    try:
        return [_parse(ElementTree.fromstring(file.text.lstrip()), file)]
    except InputError:
        raise
    except (ElementTree.ParseError, KeyError, ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is not a whole ELAN file: {error}.") from None


def _parse(root: Element, file: AnnotationFile) -> Video:
    if root.tag != "ANNOTATION_DOCUMENT":
        raise ValueError(f"it holds a {root.tag}")
    media = root.findall("HEADER/MEDIA_DESCRIPTOR")
    main = min(media, key=lambda m: not m.get("MIME_TYPE", "").startswith("video"), default=None)
    # With an origin, ELAN's clock starts that far into the recording.
    origin = 0 if main is None else int(main.get("TIME_ORIGIN", 0))
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    by_id = {note.get("ANNOTATION_ID"): note for note in root.iterfind("TIER/ANNOTATION/*")}

    def seconds(note: Element, end: int) -> float:
        if note.tag == "REF_ANNOTATION":
            return seconds(by_id[note.attrib["ANNOTATION_REF"]], end)
        if (time := slots[note.attrib[f"TIME_SLOT_REF{end}"]]) is None:
            raise InputError(f"{file.path}: {note.get('ANNOTATION_ID')} has no time. Align it.")
        return (int(time) + origin) / 1000

    def row(note: Element, tier: str) -> tiers.Row:
        label = tiers.label_or_tier(note.findtext("ANNOTATION_VALUE", ""), tier)
        is_point = by_name[tier].get("LINGUISTIC_TYPE_REF") == _POINT_TYPE
        return seconds(note, 1), seconds(note, 1 if is_point else 2), label

    by_name = {tier.get("TIER_ID", ""): tier for tier in root.iter("TIER")}
    dependent = [name for name, tier in by_name.items() if tier.get("PARENT_REF")]
    chosen = tiers.choose(file, {name: len(tier) for name, tier in by_name.items()}, dependent)
    rows = {n: [row(note, n) for note in by_name[n].iterfind("ANNOTATION/*")] for n in chosen}
    url = "" if main is None else main.get("MEDIA_URL", "")
    facts = _stored_facts(root, url)
    timing = Timing(*(float(facts.get(f"bsn_{key}") or 0) or None for key in ("duration", "fps")))
    video = tiers.joined(file, rows, timing)
    if url := urllib.parse.unquote(url):
        video = dataclasses.replace(video, id=parts_of(url)[-1], media=url.removeprefix("file://"))
    name, subset = facts.get("bsn_video") or video.id, parse_subset(facts.get("bsn_subset"))
    return dataclasses.replace(video, id=name, subset=subset)


def _stored_facts(root: Element, url: str) -> dict[str, str]:
    """Returns what was written about the video, unless the file is now linked to another one."""
    facts = {fact.get("NAME", ""): fact.text or "" for fact in root.iterfind("HEADER/PROPERTY")}
    if not url or url == facts.get("bsn_media"):
        return facts
    return facts if match_ids([facts.get("bsn_video", "")], [urllib.parse.unquote(url)]) else {}


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    [video] = videos
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    root = Element(
        "ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0"
    )
    _add_header(root, video, path)
    _add_tiers(root, sorted(video.rows()))
    ElementTree.indent(root)
    with writing_text(path) as file:
        file.write(f"{_START}{ElementTree.tostring(root, 'unicode')}\n")


def _add_tiers(root: Element, events: list[tiers.Row]) -> None:
    segments = [row for row in events if row[0] < row[1]]
    points = [(start, start + _POINT_SECONDS, k) for start, end, k in events if start == end]
    order, rows = SubElement(root, "TIME_ORDER"), segments + points
    # Slots are listed in order of time, and each belongs to one end of one annotation.
    ends = sorted((time, n, end) for n, row in enumerate(rows) for end, time in enumerate(row[:2]))
    slots = {(number, end): f"ts{index}" for index, (_, number, end) in enumerate(ends, start=1)}
    for time, number, end in ends:
        value = str(max(round(1000 * time), 0))
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slots[number, end], TIME_VALUE=value)
    layers = [
        (_SEGMENT_TYPE, tiers.plain_name(index), numbers)
        for index, numbers in enumerate(tiers.without_overlaps(segments))
    ] + [
        (_POINT_TYPE, f"point {tiers.plain_name(index)}", [len(segments) + n for n in numbers])
        for index, numbers in enumerate(tiers.without_overlaps(points))
        if numbers
    ]
    for kind, name, numbers in layers:
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=kind, TIER_ID=name)
        for number in numbers:
            times = {f"TIME_SLOT_REF{end + 1}": slots[number, end] for end in (0, 1)}
            holder = SubElement(tier, "ANNOTATION")
            note = SubElement(holder, "ALIGNABLE_ANNOTATION", times, ANNOTATION_ID=f"a{number + 1}")
            SubElement(note, "ANNOTATION_VALUE").text = in_xml(rows[number][2])
    for kind in (_SEGMENT_TYPE, _POINT_TYPE):
        SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=kind, TIME_ALIGNABLE="true")


def _add_header(root: Element, video: Video, path: AnyPath) -> None:
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    facts = {"video": video.id, "subset": video.subset}
    if video.media and MEDIA_ENDING.search(video.media):
        relative = Path(os.path.relpath(video.media, os.fspath(path.parent))).as_posix()
        # ELAN writes and reads these addresses without percent escapes.
        facts["media"] = url = f"file://{Path(video.media).absolute()}"
        SubElement(
            header,
            "MEDIA_DESCRIPTOR",
            MEDIA_URL=in_xml(url),
            MIME_TYPE=mimetypes.guess_type(video.media)[0] or "video/*",
            RELATIVE_MEDIA_URL=relative if relative.startswith("../") else f"./{relative}",
        )
    facts |= {key: str(v) for key, v in video.timing.given().items() if key in ("duration", "fps")}
    for key, value in facts.items():
        if value:
            SubElement(header, "PROPERTY", NAME=f"bsn_{key}").text = in_xml(value)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(video.labels))
