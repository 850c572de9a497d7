import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.boxes import Boxes, read_boxes, write_boxes
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.formats.voc import read_annotation
from tests.media import voc_xml, write_voc

XML = voc_xml([(0, 4, 10, 20)], ["café"], difficult=[0])


@pytest.mark.parametrize(
    "content",
    [
        XML.encode(),
        XML.encode("utf-8-sig"),
        XML.encode("utf-16"),
        f'\n<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode("latin-1"),
        XML.replace(">10<", "> 10.0\n<").replace("<difficult>1", "<difficult>True").encode(),
        XML.replace("<bndbox>", "<part><name>ear</name><bndbox/></part><bndbox>").encode(),
    ],
)
def test_voc_corners_count_from_1_however_the_file_is_saved(tmp_path, content):
    (tmp_path / "a.xml").write_bytes(content)
    boxes, size = read_annotation(tmp_path / "a.xml")
    assert (boxes.corners.tolist(), size) == ([[0, 4, 10, 20]], (128, 96))
    assert (boxes.labels.tolist(), boxes.difficult.tolist()) == (["café"], [True])


@pytest.mark.parametrize(
    ("old", "new"), [(">10<", ">0<"), (">10<", ">nan<"), ("café", ""), ("</size>", "")]
)
def test_a_bad_annotation_is_named(tmp_path, old, new):
    (tmp_path / "a.xml").write_text(XML.replace(old, new))
    with pytest.raises(InputError, match=r"a\.xml"):
        read_annotation(tmp_path / "a.xml")


def test_lists_as_people_write_them(tmp_path):
    listing = write_voc(tmp_path, train=range(3)) / "ImageSets/Main/train.txt"
    listing.write_bytes(b"\xef\xbb\xbf000000.jpg\r\n\r\n000001 -1\r\n 000002 \r\n000002")
    assert list(ImageSet.open(tmp_path, "train").clips) == ["000000", "000001", "000002"]
    listing.write_text("000009")
    with pytest.raises(InputError, match="lacks: '000009'"):
        ImageSet.open(tmp_path, "train")


def test_a_row_of_totals_is_no_box(tmp_path):
    (tmp_path / "a.csv").write_text(
        "video,frame,label,x0,y0,x1,y1\na,0,cat,1,1,5,5\nTotal,0,,1,1,5,5"
    )
    with pytest.raises(InputError, match="line 3: it has no label"):
        read_boxes(tmp_path / "a.csv")


def test_youtube_objects_ranges_are_videos(tmp_path):
    from scipy.io import savemat

    for name in ("Ranges", "GroundTruth/car"):
        (tmp_path / name).mkdir(parents=True)
    savemat(tmp_path / "Ranges/ranges_car.mat", {"ranges": [[1, 6, 20], [5, 19, 30], [1, 1, 2]]})
    entries = [("car00000008", [[1, 2, 30, 40], [5, 5, 9, 9]]), ("car00000020", np.zeros((0, 0)))]
    path = tmp_path / "GroundTruth/car/bb_gtTest_car.mat"
    savemat(path, {"bb_gtTest": np.array(entries, [("im", object), ("boxes", object)])})
    found = ImageSet.open(tmp_path, "test")
    first, empty = found.stills
    assert first[:3] == ("car_0001_00000006", 2, tmp_path / "car/00000008.jpg")
    assert first.truth.corners.tolist() == [[0, 1, 30, 40], [4, 4, 9, 9]]
    assert (empty.video, len(empty.truth.labels)) == ("car_0002_00000020", 0)
    assert [len(clip.images()) for clip in found.clips.values()] == [14, 11]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="bb_gtTest_car"):
        ImageSet.open(tmp_path, "test")


def test_boxes_come_back_as_written_and_text_stays_text(tmp_path):
    boxes = Boxes.of(
        [[1.5, 2, 3, 4], [0, 0, 9, 9]], ["=1+1", 'a, "b"'], [7, 8], [0.5, 1e-7], [3, 3]
    )
    write_boxes(tmp_path / "a.csv", [("000010", boxes), ("@x", boxes)])
    assert '"\'=1+1"' in (tmp_path / "a.csv").read_text()
    found = read_boxes(tmp_path / "a.csv")
    assert list(found) == ["000010", "@x"]
    np.testing.assert_equal(tuple(found["@x"]), tuple(boxes))
