"""No flag that is repeated is dropped in silence."""

import logging
import shutil
from pathlib import Path

import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.cli import flags
from bsn_jax.cli.command import Command
from bsn_jax.cli.main import COMMANDS, OBJECT_COMMANDS

ALL = {**COMMANDS, **{f"objects {name}": command for name, command in OBJECT_COMMANDS.items()}}
del ALL["objects"]
FLAGS = *flags.RUN[1:], *flags.CLASSES, flags.SET, flags.COLUMNS, flags.ANNOTATIONS, flags.FPS


def parsed(line, known=FLAGS):
    seen = []
    Command(seen.append, known).run(line.split())
    return seen[0]


@pytest.fixture(autouse=True)
def flag_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("base").write_text("# --seed=9\n--seed=1\n\n--classes=a\n--set=k=1\n--annotations=x\n")
    Path("variant").write_text("--flagfile=base\n--seed=2\n")
    Path("twice").write_text("--seed=1\n--seed=2\n")


@pytest.mark.parametrize("name", ALL)
def test_every_flag_keeps_both_values_or_is_refused(name):
    for flag in ALL[name].own_flags:
        if flag.name in flags.KEYED:
            continue
        texts = "23" if "integer" in repr(flag.define) else ["1", "0.5"]
        texts = "10" if isinstance(flag.default, bool) else texts
        line = " ".join(f"--{flag.name}={text}" for text in texts)
        try:
            assert parsed(line, (flag,))[flag.name].value == list(texts)
        except InputError as error:
            assert str(error).startswith(f"--{flag.name} is given twice")


@pytest.mark.parametrize(
    "line",
    [
        "--seed 1 -seed=2",
        "--overwrite --nooverwrite",
        "--set=k=1 --set=k=2",
        "--columns=label=a,Label=b",
        "--columns=label=a --columns=start=s,label=b",
        "--seed=3 --flagfile=base",
        "--flagfile=twice",
        "--flagfile=base --seed=2 --seed=3",
    ],
)
def test_values_that_differ_are_refused(line):
    with pytest.raises(InputError, match="is given twice"):
        parsed(line)


def test_lists_are_joined_and_one_value_may_come_again():
    values = parsed("--classes=a,b --fps=10 --classes c --fps=10.0 --overwrite --overwrite=true")
    assert (values.classes, values.fps, values.overwrite) == (["a", "b", "c"], 10, True)


def test_videos_come_from_every_path(bsn, refusal):
    pytest.importorskip("av")
    for name in ("a,1.mkv", "x/b.mkv", "y/b.mkv"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).parents[1] / "stored/clip.mkv", name)
    videos = [f"--videos={path}" for path in ("a,1.mkv", "x", "y/b.mkv", "./x/b.mkv")]
    bsn("objects", "shots", *videos, "--output=shots.json")
    assert all(f'"{name}"' in Path("shots.json").read_text() for name in ("a,1", "x/b", "y/b"))
    assert Dataset.open(videos=["a,1.mkv", Path("x")]).ids == ["a,1", "b"]
    assert "read alone" in refusal("objects", "shots", videos[0], "--videos=-", "--output=s.json")


def test_a_flag_file_is_overridden_with_a_word(caplog):
    caplog.set_level(logging.INFO, "bsn_jax")
    assert parsed("--flagfile variant").seed == 2
    assert "--seed is 2, in place of a flag file's 1" in caplog.text
    values = parsed("--flagfile=variant --seed=3 --classes=b --classes=c --set=k=2 --annotations=y")
    assert (values.seed, values.classes, values.annotations) == (3, ["b", "c"], ["x", "y"])
    assert flags.setting_changes(values) == {"k": 2}
