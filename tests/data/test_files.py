"""Names, text and permissions of single files."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.data import outputs
from bsn_jax.data.files import read_text, replacing
from bsn_jax.data.ids import file_name, id_in

IDS = ["./b.mp4", "~$b", ".", "..", "__MACOSX", "a/b\\c", "a%2Fb", "%2Ea", "a%252F", "a%25b", "~b"]
LONG_IDS = ["x" * 300 + "1", "x" * 300 + "2", "走" * 100, "/" * 100]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_in(folder="."):
    return [path.name for path in Path(folder).iterdir()]


def write(name, text="new"):
    outputs.check_outputs([(Path(name), lambda _: True)], (), overwrite=False)
    with replacing(Path(name)) as scratch:
        scratch.write_text(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_one_letter_beyond_ascii_is_read_rightly(encoding):
    rows = "1.0,2.0\n" * 30_000
    for text in ["", "é", "1\t2\t€\n", "a,1,2,Größe\n", "ID3,1,2,café\n", "BM,é\n", f"{rows}ñ\n"]:
        (path := Path("a.csv")).write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_text(path) == text


def test_a_file_of_any_id_is_found_again():
    ids = IDS + LONG_IDS
    for number, video in enumerate(ids):
        with replacing(Path("features", f"{file_name(video)}.npy")) as scratch:
            np.save(scratch, np.full((4, 2), number))
    Path("a.csv").write_text("video,start,end\n" + "".join(f"{v},0,1\n" for v in ids), "utf-8")
    sequences, _ = Dataset.open("a.csv", "features", snippet_seconds=1).reader().scan()
    assert [sequences[video].values[0, 0] for video in ids] == list(range(len(ids)))
    assert [id_in(file_name(video)) for video in IDS] == IDS


def test_stored_features_keep_their_names():
    ids = ["day 1/a.b", "100%", "a%25b", "~b", "x" * 243]
    assert [file_name(video) for video in ids] == ["day 1%2Fa.b", *ids[1:]]


def test_clips_of_long_ids_and_labels_get_distinct_names():
    pytest.importorskip("av")
    from bsn_jax.data.results.result import Result
    from bsn_jax.media.clips import as_clip
    from bsn_jax.media.decoding import read_frames
    from bsn_jax.media.writing import write_event_clips

    clip = as_clip(np.zeros((2, 16, 16, 3), np.uint8), fps=2)
    for video, label in [("./b", "a/b"), *((video, "🙂" * 99) for video in LONG_IDS)]:
        write_event_clips(
            Path(), video, read_frames(clip), Result(np.array([[0.0, 1]]), np.ones(1), (label,))
        )
    assert len(names_in()) == 5 and "%2E%2Fb_001_a%2Fb.mp4" in names_in()


def test_the_longest_name_is_written_and_a_longer_one_is_refused_at_once():
    write(longest := "x" * 251 + ".csv")
    for name in (f"x{longest}", f"new/x{longest}", f"new/x{longest}/a.csv", "走" * 90):
        with pytest.raises(InputError, match="too long"):
            outputs.check_outputs([(Path(name), bool), (Path("y" * 99), bool)], (), False)
    assert names_in() == [longest]


def test_names_that_differ_in_case_are_refused_where_the_disk_ignores_it(monkeypatch):
    Path("probe").touch()
    assert outputs._ignores_case(Path()) == Path("PROBE").exists()
    monkeypatch.setattr(outputs, "_ignores_case", lambda _: False)
    outputs.check_distinct([Path("A.csv"), Path("a.csv")])
    monkeypatch.setattr(outputs, "_ignores_case", lambda _: True)
    with pytest.raises(InputError, match="ignores letter case"):
        outputs.check_distinct([Path("A.csv"), Path("b.csv"), Path("a.csv")])


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_link_is_written_through_and_the_mode_is_kept(mode):
    Path("link").symlink_to(target := Path("elsewhere/file"))
    write("link", "first")
    target.chmod(mode)
    write("link")
    assert Path("link").is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == mode and names_in("elsewhere") == ["file"]


def test_a_link_to_itself_is_refused():
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match="Cannot write"):
        write("loop")


def test_a_pipe_gets_the_content():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write("pipe")
    assert os.read(reader, 9) == b"new" and Path("pipe").is_fifo()
    os.close(reader)


def test_standard_output_is_continued(capfd):
    os.write(1, b"old ")
    write("/dev/fd/1")
    assert capfd.readouterr().out == "old new"
