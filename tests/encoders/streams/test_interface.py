"""What every stream promises: its output at each version, its channels and its reach."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, Encoder, EncoderConfig, InputError, load_encoder
from bsn_jax.encoders.streams import selection
from bsn_jax.encoders.streams.motion import Motion
from bsn_jax.encoders.streams.stream import Reader, Sample, Stream
from bsn_jax.media.clips import as_clip

pytest.importorskip("av")
PINNED = Path(__file__).with_name("pinned")
"""NAME_VERSION.npz has a stream's rows for `waves`, by kind of encoder. None is ever rewritten."""
FPS, KINDS = 20, ("framed", "default", "stacks", "tuned")


def waves(frames=30):
    """A pattern that turns and drifts ever faster. No library's rounding has a part in it."""
    y, x = np.mgrid[-64:64, -64:64][..., None]
    colours, images = np.arange(3)[None, None], []
    for time in np.arange(frames) / FPS:
        cos, sin = np.cos(0.3 * time), np.sin(0.3 * time)
        u, v = cos * x - sin * y - 12 * time**2, sin * x + cos * y + 5 * time
        images.append(128 + 60 * np.sin(u / 5 + colours) + 60 * np.cos(v / 7 + np.sin(u / 11)))
    return np.array(images).astype(np.uint8)


def encoder_of(kind, backbone):
    flows = 2 if kind in ("stacks", "tuned") else 0
    config = EncoderConfig(str(backbone), "both", 0.25, 32, flows, 0.1, framing=kind == "framed")
    encoder = Encoder.pretrained(config)
    if kind != "tuned":
        return encoder
    kernel = np.cos(np.arange(128, dtype="f")).reshape(64, 2) / 8
    head = {"kernel": kernel, "bias": np.zeros(2, "f")}
    bodies = {stream.weights_key: stream.params_to_tune() for stream in encoder.streams}
    stem = bodies["temporal"]["stage0"]  # Once it is tuned, it tells its channels apart.
    stem["kernel"] = stem["kernel"] * np.linspace(0, 2, 6, dtype="f")[None, None, :, None]
    params = {key: {"body": body, "head": head} for key, body in bodies.items()}
    return Encoder(config.updated({"fine_tune": True}), encoder.backbone, params, ("a",))


@pytest.fixture(scope="module")
def encoders(tiny_resnet):
    return {kind: encoder_of(kind, tiny_resnet) for kind in KINDS}


def by_stream(encoder, frames):
    features, _ = encoder.encode(frames, FPS)
    assert features.shape[1] == encoder.channels
    ends = np.cumsum([stream.channels for stream in encoder.streams])
    return dict(zip(encoder.streams, np.split(features, ends[:-1], axis=1), strict=True))


def test_a_streams_output_changes_only_with_its_version(encoders):
    checked = set()
    for kind, encoder in encoders.items():
        for stream, rows in by_stream(encoder, waves()).items():
            pinned = np.load(PINNED / f"{stream.name}_{stream.version}.npz")[kind]
            # Optical flow rounds differently from one build of OpenCV to the next.
            limit = 1e-4 if stream.name == "appearance" else 1e-2
            assert np.linalg.norm(rows - pinned) < limit * np.linalg.norm(pinned), (
                f"The stream {stream.name} has changed. Raise its version, and pin the new output."
            )
            checked.add(type(stream))
    stored = Path(__file__).parents[2] / "stored"
    [stream] = (hearing := load_encoder(stored / "features_5")).streams
    pinned = np.load(PINNED / f"{stream.name}_{stream.version}.npz")["sound"]
    np.testing.assert_allclose(hearing.encode(stored / "chirps.flac")[0], pinned, atol=0.01)
    checked.add(type(stream))
    assert checked == set(selection.STREAMS)


@pytest.mark.parametrize("kind", KINDS[1:3])
def test_a_row_depends_on_the_frames_within_its_streams_reach(encoders, kind):
    frames, centre = waves(), 0.625
    distances = np.abs((np.arange(len(frames)) + 0.5) / FPS - centre)[:, None, None, None]
    for stream, rows in by_stream(encoders[kind], frames).items():
        is_near = distances < stream.reach + 0.9 / FPS
        without_far, without_near = (
            by_stream(encoders[kind], frames * kept)[stream][2] for kept in (is_near, ~is_near)
        )
        np.testing.assert_array_equal(without_far, rows[2])
        assert (without_near != rows[2]).any()


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_live_video_gives_each_row_as_soon_as_it_is_within_reach(encoders, kind):
    encoder, rows = encoders[kind], []
    frames = np.concatenate([waves()] * (6 if kind == "framed" else 1))
    for part, seconds in encoder.encode_in_parts(as_clip(frames, FPS), is_live=True):
        assert seconds <= (len(rows) + 0.5) * 0.25 + encoder.reach + 1 / FPS
        rows += list(part)
    np.testing.assert_allclose(rows, encoder.encode(frames, FPS)[0], atol=1e-4)


def test_a_tuned_encoder_is_saved_and_loaded(encoders, tmp_path):
    encoders["tuned"].save(tmp_path)
    expected, _ = encoders["tuned"].encode(waves(), FPS)
    np.testing.assert_array_equal(load_encoder(tmp_path).encode(waves(), FPS)[0], expected)


class Brightness(Stream):
    """All that the file of a new stream has to hold."""

    name, version, channels, reach = "brightness", 1, 1, 0.0

    class CentreFrames(Reader):
        def samples(self, picture):
            return [Sample(picture.span, lambda: picture.square(8))] * bool(picture.span.snippets)

    @staticmethod
    def is_wanted(config):
        return True

    def reader(self):
        return self.CentreFrames()

    def describer(self, batch_size):
        return lambda spans, images: np.array([[image.mean()] for image in images])


@pytest.fixture
def motion_only(tiny_resnet):
    config = EncoderConfig(str(tiny_resnet), "temporal", 0.25, framing=False)
    return lambda: Encoder.pretrained(config)


def test_a_new_stream_needs_only_its_entry_in_the_list(motion_only, monkeypatch, tmp_path):
    frames = np.broadcast_to(np.arange(30, dtype=np.uint8)[:, None, None, None], (30, 32, 32, 3))
    (old := motion_only()).save(tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(selection, "STREAMS", (*selection.STREAMS, Brightness))
        data = Dataset.from_arrays({"a": frames}, kind="videos", fps=FPS)
        bsn_jax.extract(data, tmp_path / "new", encoder=motion_only())
        new, kept = load_encoder(tmp_path / "new"), load_encoder(tmp_path / "old")
    features = np.load(tmp_path / "new/a.npy")
    assert features[:, -1].tolist() == [2, 7, 12, 17, 22, 27]
    np.testing.assert_array_equal(features, new.encode(frames, FPS)[0])
    np.testing.assert_array_equal(features[:, :-1], kept.encode(frames, FPS)[0])
    assert new.identity != kept.identity == old.identity
    with pytest.raises(InputError, match=r"version 1 of the stream 'brightness'.*Upgrade"):
        load_encoder(tmp_path / "new")


def test_features_of_two_versions_of_a_stream_are_never_mixed(motion_only, monkeypatch, tmp_path):
    data = Dataset.from_arrays({"a": waves(4)}, kind="videos", fps=FPS)
    bsn_jax.extract(data, tmp_path, encoder=motion_only())
    monkeypatch.setattr(Motion, "version", 2)
    with pytest.raises(InputError, match="holds another encoder"):
        bsn_jax.extract(data, tmp_path, encoder=motion_only())
    for folder in (tmp_path, Path(__file__).parents[2] / "stored/features_2"):
        with pytest.raises(InputError, match=r"version 1 of the stream 'motion'.*train again"):
            load_encoder(folder)
    bsn_jax.extract(data, tmp_path, encoder=motion_only(), overwrite=True)
    assert json.loads((tmp_path / "encoder/encoder.json").read_text())["streams"] == {"motion": 2}


def test_the_precision_is_a_part_of_the_identity_and_is_stored(encoders, tmp_path):
    exact = encoders["default"]
    coarse = dataclasses.replace(exact, config=exact.config.updated({"precision": "bfloat16"}))
    coarse.save(tmp_path)
    loaded = load_encoder(tmp_path)
    assert loaded.identity == coarse.identity != exact.identity
    (rows, _), (expected, _) = loaded.encode(waves(), FPS), exact.encode(waves(), FPS)
    assert 1e-4 < np.linalg.norm(rows - expected) / np.linalg.norm(expected) < 2e-2
