"""From files of sound to events, with the commands and the library."""

import json

import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, EncoderConfig, InputError, read_results
from bsn_jax.cli.main import main
from bsn_jax.media.recordings import as_recording
from bsn_jax.media.sound import Sound
from tests.media import bursts, loud_span, piped, write_sound

decoding = pytest.importorskip("bsn_jax.media.decoding")
writing = pytest.importorskip("bsn_jax.media.writing")
SPANS = [(0.5, 0.8), (1.5, 1.9), (2.6, 2.9), (3.6, 4.0)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has `sound/` with its `labels/`, a `run` that was trained on them, and `new.mp3`."""
    folder, rng = tmp_path_factory.mktemp("audio"), np.random.default_rng(0)
    (folder / "sound").mkdir()
    (folder / "labels").mkdir()
    for name in "abcd":
        spans = np.cumsum(rng.uniform(0.25, 0.8, 16)).reshape(-1, 2)
        write_sound(folder / f"sound/{name}.flac", bursts(spans, 13, 8000), 8000)
        lines = (f"{start:.6f}\t{end:.6f}\tbeep\n" for start, end in spans)
        (folder / f"labels/{name}.txt").write_text("".join(lines))
    quick = (
        "grid.steps=60",
        "grid.prior_steps=1",
        "grid.held_out=0",
        "tem.hidden=16",
        "tem.dilations=[1]",
    )
    data = f"--annotations={folder}/labels", f"--audio={folder}/sound"
    main(["train", *data, f"--workdir={folder}/run", *(f"--set={pair}" for pair in quick)])
    write_sound(folder / "new.mp3", bursts(SPANS, 5, 44_100) / 10, 44_100)
    return folder


def test_events_come_from_a_file_or_a_stream_and_go_to_raven_and_clips(folder, bsn, tmp_path):
    model, song, table = (
        bsn_jax.load(folder / "run"),
        folder / "new.mp3",
        tmp_path / "new.selections.txt",
    )
    events = model.detect(song)
    np.testing.assert_allclose(events.segments, SPANS, atol=0.06)
    with piped(song.read_bytes()):
        live = np.concatenate([part.segments for part in model.stream_video(audio="-")])
    np.testing.assert_allclose(live, SPANS, atol=0.06)
    flags = f"--model={folder}/run", f"--audio={song}", f"--output={table}"
    bsn("detect", *flags, f"--clips={tmp_path}/clips")
    header, first, *_ = (line.split("\t") for line in table.read_text().splitlines())
    assert dict(zip(header, first, strict=True)).items() >= {
        *(("Selection", "1"), ("View", "Spectrogram 1"), ("Channel", "1"), ("Annotation", "beep")),
        *(("Low Freq (Hz)", "0.0"), ("High Freq (Hz)", "22050.0")),
    }
    back = read_results(table)["new"].in_order_of_time()
    np.testing.assert_allclose(back.segments, events.segments, atol=1e-3)
    whole = Sound.joined([*decoding.read_sound(as_recording(song, None))])
    clips = sorted((tmp_path / "clips").iterdir())
    assert [clip.name for clip in clips] == [f"new_00{n}_beep.wav" for n in (1, 2, 3, 4)]
    for clip, span in zip(clips, events.segments.tolist(), strict=True):
        [sound] = decoding.read_sound(as_recording(clip, None))
        np.testing.assert_allclose(sound.samples, whole.between(*span).samples, atol=1e-5)


def test_a_bad_file_is_named_and_the_others_are_done(folder, refusal, tmp_path):
    (tmp_path / "bad.wav").write_text("a note")
    audio = f"--audio={tmp_path}/bad.wav", f"--audio={folder}/new.mp3"
    assert "bad.wav" in refusal(
        "detect", f"--model={folder}/run", *audio, f"--output={tmp_path}/a.json"
    )
    assert len(json.loads((tmp_path / "a.json").read_text())["results"]["new"]) == len(SPANS)
    labels = f"--annotations={folder}/labels"
    assert "no video track" in refusal(
        "check", f"{labels}/a.txt", f"--videos={folder}/sound/a.flac"
    )


def test_pictures_and_sound_are_joined_and_a_missing_one_is_named(
    folder, refusal, tiny_resnet, tmp_path
):
    images, times = np.zeros((20, 32, 32, 3), np.uint8), np.arange(20) / 10
    video = write_sound(
        tmp_path / "a.mp4", bursts([(1, 1.2)], 2, 8000), 8000, "aac", 0, images, times
    )
    assert "reads sound, and no pictures. Give only --audio" in refusal(
        "detect", f"--model={folder}/run", f"--videos={video}", "--output=-"
    )
    config = EncoderConfig(str(tiny_resnet), "temporal", 0.4)
    data = Dataset.open(
        videos=video, audio=video, regions={"l": (0, 0, 16, 32), "r": (16, 0, 32, 32)}
    )
    bsn_jax.extract(data, tmp_path / "both", encoder=config)
    both, silent = bsn_jax.load_encoder(tmp_path / "both"), bsn_jax.Encoder.pretrained(config)
    rows, slices = np.load(tmp_path / "both/a@r.npy"), both.config.sound.slices
    np.testing.assert_array_equal(rows[:, : silent.channels], silent.encode(video)[0])
    levels = rows[:, silent.channels :].reshape(5 * slices, -1).max(axis=1)
    assert np.flatnonzero(levels > levels.max() - 2) * 0.4 / slices == pytest.approx(
        [1, 1.05, 1.1, 1.15]
    )
    with pytest.raises(InputError, match="reads pictures and sound"):
        both.encode(video)
    with pytest.raises(InputError, match="reads pictures, and no sound"):
        silent.encode(video, audio=video)

    event = bsn_jax.Result(np.array([[0.5, 1.5]]), np.ones(1), ("beep",))
    writing.write_event_clips(
        tmp_path, "a", decoding.read_frames(as_recording(video, video)), event
    )
    sound = Sound.joined([*decoding.read_sound(as_recording(None, tmp_path / "a_001_beep.mp4"))])
    assert loud_span(sound) == pytest.approx([0.5, 0.7], abs=0.005)


def test_events_as_brief_as_a_bats_call_keep_their_length(tmp_path):
    data = Dataset.from_arrays(None, {"a": [(1.00012, 1.00048, "call")]})
    data.write_annotations(path := tmp_path / "a.selections.txt")
    assert Dataset.open(path).videos[0].rows() == [(1.00012, 1.00048, "call")]
