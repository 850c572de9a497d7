"""A live stream never gives up, and what was found comes out however it ends."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.reading import read_results
from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.predict.windows import EventJoiner, Margins
from tests.media import piped, texture, without_packets, write_video

RUN = Path(__file__).parents[1] / "stored/run_2_video"
DETECT = "detect", f"--model={RUN}", "--min_score=0"
TIMES = np.arange(32) / 8


def write_part(path, start=0):
    """Four seconds of a picture that shakes for two. No frame depends on another part's."""
    shifts = 4 + 4 * np.sin(12 * TIMES) * (abs(TIMES - 2) < 1)
    images = [texture(0, 48, 32)[:, int(x) : int(x) + 32] for x in shifts]
    return write_video(path, images, start + TIMES, codec="mpeg4")


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    return write_part(tmp_path_factory.mktemp("live") / "part.ts")


@pytest.fixture(scope="module")
def model():
    return bsn_jax.load(RUN)


@pytest.fixture(scope="module")
def expected(model, part):
    """All of them are still pending when the part ends."""
    segments = model.detect(part, min_score=0).segments
    assert len(segments)
    return segments


def rows_of(text):
    return [*csv.DictReader(text.lstrip("\ufeff").splitlines())]


def segments_of(text):
    return np.array([[float(row["start"]), float(row["end"])] for row in rows_of(text)])


def count_in(summary):
    return sum(int(row["count"]) for row in rows_of(summary.read_text()))


@pytest.fixture(scope="module")
def troubled(part):
    """The steps of a stream with four intact parts: at 0, 8, 36,000 and 36,004 s."""
    lost, second, third = (write_part(part.with_name(f"{at}.ts"), at) for at in (4, 8, 36_000))
    damaged, stalled = without_packets(lost, 0, 3.5), third.read_bytes()
    steps = part.read_bytes(), damaged[-188 * 4 :], second.read_bytes(), stalled[:3000]
    return *steps, lambda _: time.sleep(0.25), stalled[3000:], part.read_bytes()


@pytest.mark.parametrize("output", ["-", "found.csv"])
def test_a_stream_with_a_loss_jumps_and_a_stall_gives_the_events_of_its_intact_parts(
    troubled, expected, bsn, tmp_path, monkeypatch, output
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bsn_jax.encoders.sampling.MAX_SNIPPETS", 8)
    with piped(*troubled):
        printed = bsn(*DETECT, "--videos=-", f"--output={output}", "--summary=summary.csv")
    found = segments_of(printed.out or Path(output).read_text())
    wanted = np.concatenate([expected + start for start in (0, 8, 36_000, 36_004)])
    np.testing.assert_allclose(found, wanted, atol=0.02, rtol=0)
    assert count_in(tmp_path / "summary.csv") == len(wanted)
    for gap in ("from 4.0 to 8.0 s", "from 12.0 to 36000.0 s", "at 36004.0 s"):
        assert f"The stream has a gap {gap}" in printed.err


def test_an_event_near_the_beginning_does_not_keep_its_first_guess_of_a_start(model):
    joiner = EventJoiner(model.network, Margins(before=40, after=20, edge=10, alignment=1))
    for rows, start, wait in [(20, 0.5, 18), (30, 1.0, None)]:
        window = FeatureSequence("", np.zeros((rows, 1)), Timeline(1.0, 100.0, 0.0))
        guess = bsn_jax.Result(np.array([[start, 4.0]]), np.ones(1), ("shake",))
        final = joiner.add(window, guess, wait)
    assert final.segments.tolist() == [[1, 4]]


def test_no_proposal_lies_in_a_gap(troubled, bsn, tmp_path):
    outputs = f"--output={tmp_path}/a.json", f"--curves_output={tmp_path}/curves"
    with piped(*troubled):
        bsn("propose", f"--model={RUN}", "--videos=-", *outputs, "--max_proposals=30")
    starts, ends = read_results(tmp_path / "a.json")["stdin"].segments.T
    parts = np.array([0, 8, 36_000, 36_004])[:, None]
    is_inside = (starts >= parts) & (ends <= parts + 4)
    assert is_inside.any(axis=0).all() and is_inside.any(axis=1).all() and len(starts) <= 30
    assert (tmp_path / "curves/stdin.csv").exists()


def test_the_library_reads_a_stream_as_the_command_does(model, troubled, expected):
    with piped(*troubled):
        found = model.detect("-", min_score=0)
    np.testing.assert_allclose(
        found.segments[-len(expected) :], expected + 36_004, rtol=0, atol=0.02
    )
    with piped(*troubled):
        by_id = model.detect_all(bsn_jax.Dataset.open(videos="-"), min_score=0)
    np.testing.assert_array_equal(by_id["stdin"].segments, found.segments)


def test_a_long_stretch_is_not_held_whole(model, part, expected, monkeypatch):
    monkeypatch.setattr("bsn_jax.temporal.predict.live._HELD_SNIPPETS", 4)
    monkeypatch.setattr("bsn_jax.temporal.predict.predictor.Predictor.predict", None)
    with piped(part.read_bytes()):
        np.testing.assert_allclose(model.detect("-", min_score=0).segments, expected, atol=0.02)


def test_ctrl_c_in_a_stall_gives_the_pending_events_first(model, part, expected):
    def interrupt(is_over):
        os.kill(os.getpid(), signal.SIGINT)
        is_over.wait()

    found, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with piped(part.read_bytes(), interrupt), pytest.raises(KeyboardInterrupt):
            found.extend(model.stream_video("-", min_score=0))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_allclose(bsn_jax.Result.joined(found).segments, expected, atol=0.02)


@pytest.mark.parametrize("output", ["-", "found.csv"])
def test_an_error_comes_after_what_was_found(
    part, expected, bsn, tmp_path, monkeypatch, capsys, output
):
    from bsn_jax.media.damage import _packets

    def failing(container):
        yield from _packets(container)
        raise OSError(5, "Input/output error")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bsn_jax.media.damage._packets", failing)
    with piped(part.read_bytes()), pytest.raises(SystemExit, match="2"):
        bsn(*DETECT, "--videos=-", f"--output={output}", "--summary=summary.csv")
    printed = capsys.readouterr()
    found = segments_of(printed.out or Path(output).read_text())
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert "Input/output error" in printed.err and count_in(Path("summary.csv")) == len(expected)


def test_a_stream_that_is_no_video_replaces_no_results(part, bsn, refusal, tmp_path):
    bsn(*DETECT, f"--videos={part}", output := f"--output={tmp_path}/found.csv")
    before = (tmp_path / "found.csv").read_text()
    with piped(b"no video"):
        assert "no video" in refusal(*DETECT, "--videos=-", output)
    with piped():
        assert "is empty" in refusal(*DETECT, "--videos=-", output)
    assert (tmp_path / "found.csv").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_in_a_stall_ends_the_command_with_its_files_written(
    part, expected, tmp_path, number, status
):
    outputs = f"--output={tmp_path}/found.csv", f"--summary={tmp_path}/summary.csv"
    command = [sys.executable, "-m", "bsn_jax", *DETECT, "--videos=-", *outputs]
    started = []

    def stop(is_over):
        started[0].send_signal(number)
        is_over.wait()

    # A shell makes its background jobs ignore Ctrl-C, and their children with them.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with piped(part.read_bytes(), stop):
        started.append(subprocess.Popen(command, stdin=sys.stdin))
        signal.signal(signal.SIGINT, inherited)
        try:
            assert started[0].wait(120) == status
        finally:
            started[0].kill()
    found = segments_of((tmp_path / "found.csv").read_text())
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert count_in(tmp_path / "summary.csv") == len(expected)
