"""A few programs serve every length, query and batch, and outlive the process."""

import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import bsn_jax
from bsn_jax import caching, platforms
from bsn_jax.media.clips import as_clip
from bsn_jax.temporal.predict import batching, programs
from bsn_jax.temporal.predict.predictor import Predictor, Query
from tests.helpers import compiler_work, random_examples, rows_of
from tests.temporal.grid.test_model import noise, random_model
from tests.temporal.paper import test_model as paper

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.slow
@pytest.mark.parametrize("run", ["run_2_default", "run_1_release"])
def test_nothing_compiles_after_warm_up(run):
    model = bsn_jax.load(STORED / run).with_facts(usual_steps=4096)
    with compiler_work() as events:
        model.warm_up()
        assert events
        events.clear()
        for length in (30, 100, 700, 4097, 16_384, 20_000, 100_000):
            features = noise(length)
            assert len(model.propose(features, snippet_seconds=0.5)[1])
            model.detect(features.astype("float16"), snippet_seconds=0.7, min_score=0.1)
            model.detect(features, snippet_seconds=0.5, max_proposals=7)
        assert not events


@pytest.mark.slow
def test_warm_up_compiles_the_encoder_and_long_lists_too():
    pytest.importorskip("av")
    model, clip = (
        bsn_jax.load(STORED / "run_1_video").with_facts(usual_steps=4096),
        STORED / "clip.mkv",
    )
    rows = model.config.max_candidates // 8 + 1
    model.warm_up(max_proposals=rows)
    with compiler_work() as events:
        assert len(model.propose(clip, max_proposals=rows)[1])
        list(model.encoder.load().encode_in_parts(as_clip(clip), is_live=True))
    assert not events


def test_a_push_neither_compiles_nor_starts_a_thread(monkeypatch):
    model = bsn_jax.load(STORED / "run_2_default")
    model.detect(noise(40), snippet_seconds=0.5)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread began."))
    with compiler_work() as events:
        stream = model.stream(snippet_seconds=0.5, min_score=0)
        found = [stream.push(rows) for rows in np.split(5 * noise(1500), 30)]
    assert not events and sum(len(events.scores) for events in found) > 10


def test_the_ladder_of_lengths_begins_at_that_of_the_training_videos():
    model = random_model("own_length").with_facts(usual_steps=batching.usual_steps([900, 1604]))
    predictor = Predictor(model.network, model.metadata, [])
    assert {predictor.padded_steps(n) for n in range(1, 16_385)} == {1792, 7168, 16_384}
    assert batching.usual_steps([50] * 9 + [100_000]) == 256


@pytest.mark.slow
def test_the_length_of_a_list_is_traced_and_gives_the_pure_functions_rows():
    model, features = random_model("downsampled").with_facts(usual_steps=256), noise(200)
    for count in (3, 100):
        expected = rows_of(jax.jit(model.apply, static_argnums=2)(features, 200, count))
        with compiler_work() as events:
            found = model.propose(features, snippet_seconds=1, max_proposals=count)
        assert len(found[1]) == count and not (events and count == 100)
        np.testing.assert_allclose(np.column_stack(found)[:20], expected[:20], atol=1e-3)


@pytest.mark.four_devices
@pytest.mark.parametrize("name", ["own_length", "release"])
def test_batches_on_several_accelerators_give_each_video_its_result(monkeypatch, name):
    """The simulated devices take the batches in turn, with an accelerator's sizes."""
    model = paper.random_model(name).with_facts(usual_steps=8192)
    videos = random_examples([20_000, 100, 3, 129, 100, 9000, 50, 60, 70, 80], channels=3)

    def results(count):
        predictor = Predictor(model.network, model.metadata, [Query("proposals", 5)])
        found = [(video.id, result) for video, [result], _ in predictor.predict(videos, count)]
        assert sorted(name for name, _ in found) == [video.id for video in videos]
        return dict(found), predictor

    expected, _ = results(1)
    monkeypatch.setattr(platforms, "on_cpu", lambda: False)
    found, predictor = results(len(videos))
    assert max(size for size, *_ in predictor._programs) > 1
    assert len(predictor._weights) > 1 or name == "release"
    for video in videos:
        np.testing.assert_allclose(found[video.id].scores, expected[video.id].scores, atol=1e-4)


def test_a_later_process_traces_again_only_if_the_code_or_the_cache_changed(monkeypatch, tmp_path):
    model, traced = paper.random_model("release"), []
    candidates = bsn_jax.Network.candidates
    monkeypatch.setattr(caching, "_trace_folder", tmp_path)
    monkeypatch.setattr(
        bsn_jax.Network, "candidates", lambda *given: traced.append(1) or candidates(*given)
    )

    def as_new_process():
        monkeypatch.setattr(programs, "_programs", type(programs._programs)())
        return model.propose(noise(40), 9.0)[1].tolist(), len(traced)

    scores, _ = as_new_process()
    assert scores and as_new_process() == (scores, 1)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert as_new_process() == (scores, 2)
    monkeypatch.setattr(caching, "_source_digest", lambda: "another release")
    assert as_new_process() == (scores, 3)
