"""What is particular to the files of BORIS, ELAN, Label Studio and DeepEthogram."""

import json

import pytest

from bsn_jax import Dataset, InputError


def read(folder, name, text, **options):
    (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    data = Dataset.open(folder / name, **options)
    return {video.id: video.rows() for video in data.videos}


SOURCE = "o,player #1:/d1/cam.mp4;/d2/cam.mp4|player #2:side.mp4,5,60.0;90.0|150,25;25|30"
FACTS = (
    "Observation id,Source,Time offset (s),Media duration (s),FPS,Subject,Behavior,Behavior type"
)
SPLIT = {"d1/cam": [(50, 60, "dig")], "d2/cam": [(0, 10, "dig"), (15, 15, "bark")]}


def test_boris_8_exports_are_split_by_file_without_their_offset(tmp_path):
    aggregated = (
        f"{FACTS},Start (s),Stop (s)\n{SOURCE},,dig,STATE,55,75\n{SOURCE},,bark,POINT,80,80"
    )
    marks = ("dig,START,55", "dig,STOP,75", "bark,POINT,80")
    tabular = "\n".join([f"{FACTS},Time", *(f"{SOURCE},,{mark}" for mark in marks)])
    assert read(tmp_path, "a.csv", aggregated) == read(tmp_path, "t.csv", tabular) == SPLIT


def project(**observations):
    behaviors = {"0": {"type": "State event with coding map", "code": "dig"}}
    own = {
        name: {
            "type": "MEDIA",
            "file": {"1": ["a.mp4"]},
            "events": [[t, s, "dig", "", ""] for t, s in marks],
        }
        for name, marks in observations.items()
    }
    return {"behaviors_conf": behaviors, "observations": own}


def test_boris_observations_share_a_file_unless_they_describe_the_same(tmp_path):
    rex, max_ = [(1, "Rex"), (3, "Rex")], [(2, "Max"), (4, "Max")]
    both = read(tmp_path, "p.boris", project(one=rex, two=max_, not_begun=[]))
    assert both == {"a": [(1, 3, "dig"), (2, 4, "dig")]}
    with pytest.raises(InputError, match="'one' and 'two' both describe"):
        read(tmp_path, "p.boris", project(one=rex, two=rex))
    with pytest.raises(InputError, match="starts at 1 s, and never stops"):
        read(tmp_path, "p.boris", project(one=rex[:1]))


EAF = """<ANNOTATION_DOCUMENT><HEADER>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/sound.wav" MIME_TYPE="audio/x-wav"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/my%20talk.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="2" TIME_VALUE="2000"/>
</TIME_ORDER><TIER TIER_ID="nod"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a" TIME_SLOT_REF1="1" TIME_SLOT_REF2="2"><ANNOTATION_VALUE/>
</ALIGNABLE_ANNOTATION></ANNOTATION></TIER><TIER TIER_ID="size" PARENT_REF="nod"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="b" ANNOTATION_REF="a"><ANNOTATION_VALUE>big</ANNOTATION_VALUE>
</REF_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""  # noqa: E501


def test_elan_tiers_give_labels_and_the_origin_shifts_times(tmp_path):
    assert read(tmp_path, "a.eaf", EAF) == {"my talk": [(1.5, 2.5, "nod")]}
    assert read(tmp_path, "a.eaf", EAF, columns={"label": "size"}) == {
        "my talk": [(1.5, 2.5, "big")]
    }
    with pytest.raises(InputError, match=r"no tier 'x'. It has: nod, size"):
        read(tmp_path, "a.eaf", EAF, columns={"label": "x"})


def test_label_studio_gives_the_latest_annotation_of_finished_tasks(tmp_path):
    def version(first, **facts):
        value = {"ranges": [{"start": first, "end": 60}], "timelinelabels": ["wave"]}
        return {"result": [{"type": "timelinelabels", "value": value}]} | facts

    versions = [
        version(31, updated_at="2"),
        version(1, updated_at="1"),
        version(2, was_cancelled=True),
    ]
    tasks = [
        {"data": {"video": "/data/upload/3/1a2b3c4d-a.mp4"}, "annotations": versions},
        {"data": {"video": "s3://b/b.mp4"}, "annotations": [], "predictions": [version(1)]},
    ]
    minimal = [tasks[0]["data"] | {"annotation_id": 1, "tag": [versions[0]["result"][0]["value"]]}]
    for export in (tasks, minimal):
        assert read(tmp_path, "e.json", export, fps=30) == {"a": [(1, 2, "wave")]}
    with pytest.raises(InputError, match="frameRate"):
        read(tmp_path, "e.json", tasks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",dig,rear\n0,1,1\n1,-1,1", "line 3: −1 means not labelled, but no frame has a 0"),
        ("frame,label\n0,a\n1,a\n2,b\n50,b", "line 5: frame must rise in even steps"),
        ("a\na\na\n\nb\nb\nb", "line 4 is empty"),
    ],
)
def test_frames_without_a_label_are_not_taken_for_background(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "a.txt", text, fps=10)


def test_charades_actions_that_end_before_they_start_are_left_out(tmp_path):
    text = "id,actions,length\nA,c1 9.0 8.0;c2 1.0 2.0,8.0"
    assert read(tmp_path, "c.csv", text) == {"A": [(1, 2, "c2")]}


def test_multithumos_has_a_file_for_each_class(tmp_path):
    for label in ("Run", "Sit"):
        (tmp_path / f"{label}.txt").write_text("video_1 1.5 2.0\n")
    assert Dataset.open(tmp_path).videos[0].rows() == [(1.5, 2, "Run"), (1.5, 2, "Sit")]


def test_boris_counts_from_when_each_file_was_made(tmp_path):
    content = project(one=[(1_741_600_000 + time, "") for time in (10, 20, 5010, 5030)])
    made = {"a.mp4": 1_741_600_000, "b.mp4": 1_741_605_000}
    content["observations"]["one"] |= {
        "file": {"1": [*made]},
        "media_creation_date_as_offset": True,
        "media_info": {"length": dict.fromkeys(made, 60), "media_creation_time": made},
    }
    assert read(tmp_path, "p.boris", content) == {"a": [(10, 20, "dig")], "b": [(10, 30, "dig")]}
    with pytest.raises(InputError, match="which an export lacks"):
        read(tmp_path, "a.csv", f"{FACTS},Time\n{SOURCE},,bark,POINT,1741600010")


def test_a_boris_project_gives_a_class_for_each_subject(tmp_path):
    content = project(one=[(1, "Rex"), (2, ""), (3, "Rex"), (4, "")])
    rows = read(tmp_path, "p.boris", content, columns={"subject": "Subject"})
    assert rows == {"a": [(1, 3, "Rex dig"), (2, 4, "dig")]}


def test_a_boris_export_is_read_without_its_pictures(tmp_path):
    text = "Observation id,Observation type,Behavior,Start (s),Stop (s)\n"
    text += "a,Live observation,dig,1,2\nstills,From pictures,dig,NA,NA"
    assert read(tmp_path, "a.csv", text) == {"a": [(1, 2, "dig")]}
