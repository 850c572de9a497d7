"""ELAN's .eaf: tiers of annotations on one recording, in milliseconds."""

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

from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video, parse_subset
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.ids import MEDIA_ENDING, parts_of
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.sheets import in_xml
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

_START = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Written by bsn-jax -->\n'
RESULTS_FORM = begins_like(re.escape(_START))
"""ELAN drops the comment when it saves, so corrected files don't have this form."""
_PLAIN_TIER = re.compile(r"default|events( \d+)?")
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

    rows, tiers = [], []
    for tier in _tiers(root, file):
        name = tier.get("TIER_ID", "")
        for note in tier.iterfind("ANNOTATION/*"):
            # People who keep a tier for each class leave its annotations empty.
            label = note.findtext("ANNOTATION_VALUE", "").strip()
            label = label or ("" if _PLAIN_TIER.fullmatch(name) else name)
            rows.append((seconds(note, 1), seconds(note, 2), label))
            tiers.append(name)
    facts = {fact.get("NAME"): fact.text for fact in root.iterfind("HEADER/PROPERTY")}
    timing = Timing(*(float(facts.get(f"bsn_{key}") or 0) or None for key in ("duration", "fps")))
    video = file.own_video(rows, timing).with_details(tiers)
    if main is not None and (url := urllib.parse.unquote(main.get("MEDIA_URL", ""))):
        video = dataclasses.replace(video, id=parts_of(url)[-1], media=url.removeprefix("file://"))
    name, subset = facts.get("bsn_video") or video.id, parse_subset(facts.get("bsn_subset"))
    return dataclasses.replace(video, id=name, subset=subset)


def _tiers(root: Element, file: AnnotationFile) -> list[Element]:
    """Returns the tier chosen for the labels, or else all tiers that depend on no other."""
    tiers = {tier.get("TIER_ID", ""): tier for tier in root.iter("TIER")}
    if (chosen := file.context.columns.get("label")) in tiers:
        file.context.used_roles.add("label")
        return [tiers[chosen]]
    if chosen and not any(map(_PLAIN_TIER.fullmatch, tiers)):
        raise InputError(f"{file.path} has no tier {chosen!r}. It has: {columns.listed([*tiers])}.")
    filled = {name: tier for name, tier in tiers.items() if len(tier)}
    top_level = [name for name, tier in filled.items() if not tier.get("PARENT_REF")]
    if len(filled) > 1 and not all(map(_PLAIN_TIER.fullmatch, filled)):
        rest = columns.listed([name for name in filled if name not in top_level])
        file.note(
            f"Read the tiers {columns.listed(top_level)}, and passed over {rest}. "
            "`columns={'label': 'TIER'}` reads one alone."
        )
    return [filled[name] for name in top_level]


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    [video] = videos
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    root = Element(
        "ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0"
    )
    _add_header(root, video, path)
    order, rows = SubElement(root, "TIME_ORDER"), sorted(video.rows())
    # Slots are listed in order of time, and each belongs to one end of one annotation.
    ends = sorted((time, n, end) for n, row in enumerate(rows) for end, time in enumerate(row[:2]))
    slots = {(number, end): f"ts{index}" for index, (_, number, end) in enumerate(ends, start=1)}
    for time, number, end in ends:
        value = str(max(round(1000 * time), 0))
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slots[number, end], TIME_VALUE=value)
    for index, numbers in enumerate(_without_overlaps(rows), start=1):
        name = "events" if index == 1 else f"events {index}"
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="default-lt", TIER_ID=name)
        for number in numbers:
            times = {f"TIME_SLOT_REF{end + 1}": slots[number, end] for end in (0, 1)}
            holder = SubElement(tier, "ANNOTATION")
            note = SubElement(holder, "ALIGNABLE_ANNOTATION", times, ANNOTATION_ID=f"a{number + 1}")
            SubElement(note, "ANNOTATION_VALUE").text = in_xml(rows[number][2])
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="default-lt", TIME_ALIGNABLE="true")
    ElementTree.indent(root)
    with writing_text(path) as file:
        file.write(f"{_START}{ElementTree.tostring(root, 'unicode')}\n")


def _add_header(root: Element, video: Video, path: AnyPath) -> None:
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if video.media and MEDIA_ENDING.search(video.media):
        relative = Path(os.path.relpath(video.media, os.fspath(path.parent))).as_posix()
        # ELAN writes and reads these addresses without percent escapes.
        SubElement(
            header,
            "MEDIA_DESCRIPTOR",
            MEDIA_URL=in_xml(f"file://{Path(video.media).absolute()}"),
            MIME_TYPE=mimetypes.guess_type(video.media)[0] or "video/*",
            RELATIVE_MEDIA_URL=relative if relative.startswith("../") else f"./{relative}",
        )
    facts = {"video": video.id, "subset": video.subset}
    facts |= {key: str(v) for key, v in video.timing.given().items() if key in ("duration", "fps")}
    for key, value in facts.items():
        if value:
            SubElement(header, "PROPERTY", NAME=f"bsn_{key}").text = in_xml(value)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(video.labels))


def _without_overlaps(rows: list[tuple[float, float, str]]) -> list[list[int]]:
    """Spreads the indices of sorted rows over as few tiers as ELAN allows."""
    tiers: list[list[int]] = [[]]
    for number, (start, _, _) in enumerate(rows):
        free = next((t for t in tiers if not t or rows[t[-1]][1] <= start), None)
        if free is None:
            tiers.append(free := [])
        free.append(number)
    return tiers
