"""Tables of regions, and the ways in which labels name them."""

from pathlib import Path

import numpy as np
import pytest

from bsn_jax import Dataset, InputError, evaluate
from bsn_jax.data.ids import match_ids
from bsn_jax.data.regions import read_regions
from bsn_jax.data.sheets import write_workbook

HEADER = "region,x0,y0,x1,y1\n"
CAGES = {"left": (0, 0, 4, 4), "right": (4, 0, 8, 4)}
FRAMES = np.zeros((20, 4, 8, 3), np.uint8)


def written(folder, text, name="t.csv"):
    (folder / name).write_text(text)
    return folder / name


def boxes(source):
    return {v: {r.name: r.box for r in regions} for v, regions in read_regions(source).items()}


def of_frames(names, annotations=None, regions=CAGES):
    videos = dict.fromkeys(names, FRAMES)
    return Dataset.from_arrays(videos, annotations, kind="videos", regions=regions, fps=2)


def test_a_table_a_workbook_and_a_mapping_give_the_same(tmp_path):
    table = written(tmp_path, "Cage;xmin;ymin;xmax;ymax\nleft;0;0;4,2;4\nright;3,8;0;8;4\n")
    rows = [HEADER.strip().split(","), *([name, *box] for name, box in CAGES.items())]
    write_workbook(tmp_path / "t.xlsx", rows)
    assert boxes(table) == boxes(tmp_path / "t.xlsx") == boxes(CAGES) == {"": CAGES}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("", "holds no regions"),
        ("a,0,0,0.5,1", "line 2: the corners look like shares"),
        ("a,300,0,100,100", "not a width and a height"),
        ("a,-1,0,9,9", "outside the picture"),
        ("a,0,0,9,9\nA,9,0,18,9", "line 3: the region 'A' is given twice"),
        ("a@b,0,0,9,9", "without @ or a slash"),
        (",0,0,9,9", "region is empty"),
        ("a,0,0,9,", "y1 is ''"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, rows, words):
    with pytest.raises(InputError, match=words):
        read_regions(written(tmp_path, HEADER + rows))


def test_videos_take_their_own_regions_or_the_usual_ones_or_stay_whole(caplog):
    own = {"a.mp4": {"top": (0, 0, 8, 2)}}
    assert of_frames("ab", regions=own | CAGES).ids == ["a@top", "b@left", "b@right"]
    assert of_frames("ab", regions=own).ids == ["a@top", "b"] and "read whole: b" in caplog.text
    with pytest.raises(InputError, match=r"is for the videos a\.mp4, but these are b"):
        of_frames("b", regions=own)
    with pytest.raises(InputError, match="a box is four numbers"):
        of_frames("a", regions={"left": (0, 0, 4)})
    with pytest.raises(InputError, match="needs `videos=`"):
        Dataset.open(regions=CAGES)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("video,start,end\na.mp4@left,1,2\na.mp4@right,,", {}),
        ("File,Region,Start,End\nclips/a.mp4,left,1,2\nclips/a.mp4,right,,", {}),
        ("pen,start,end\nleft,1,2\nright,,", {"region": "pen"}),
        ("region,frame,dig\nleft,0,0\nleft,1,1\nleft,2,0\nright,0,0\nright,1,0", {}),
    ],
)
def test_labels_name_a_region_in_their_id_or_in_a_column(tmp_path, text, columns):
    data = Dataset.open(written(tmp_path, text, "a.csv"), columns=columns, fps=1)
    assert [*match_ids(data.ids, ["a@right", "a@left"]).values()] == ["a@left", "a@right"]
    assert [video.segments.tolist() for video in data.videos] == [[[1, 2]], []]


def test_the_subjects_of_boris_can_be_regions():
    export = Path(__file__).parents[1] / "cases/annotations/boris_subjects/events.csv"
    [whole], parts = (
        Dataset.open(export).videos,
        Dataset.open(export, columns={"region": "Subject"}),
    )
    assert len(parts) == 2 and all(name.startswith(f"{whole.id}@") for name in parts.ids)
    assert sorted(row for video in parts.videos for row in video.rows()) == sorted(whole.rows())


def test_labels_that_disagree_about_regions_are_told_why(tmp_path):
    with pytest.raises(InputError, match=r"labels of 'a' name no region.*a@left, a@right"):
        of_frames("a", {"a@left": [], "a@right": [], "a": [(1, 2)]})
    with pytest.raises(InputError, match="Give `regions=`"):
        of_frames("a", {"a@left": [(1, 2)]}, None)
    table = written(tmp_path, "video,region,start,end\na,head,1,2")
    assert Dataset.open(table, columns={"region": ""}).ids == ["a"]
    with pytest.raises(InputError, match="among the results 'a' has none"):
        evaluate(Dataset.open(table), {"a": ([[1, 2]], [1])})
