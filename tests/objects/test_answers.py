"""What becomes of the boxes: their calibration, their segments of time, and their pictures."""

from fractions import Fraction

import numpy as np
import pytest

from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.media.clips import Clip
from bsn_jax.objects.in_view import in_view

pytest.importorskip("av")
import av

from bsn_jax.objects.calibration import held_out
from bsn_jax.objects.formats.drawing import write_drawn


def test_whole_videos_are_held_out_and_a_rare_class_is_not():
    def stills(video):
        truth = Boxes.of([[0, 0, 1, 1]], "rare" if video < 3 else "usual")
        return [Still(str(video), frame, None, truth) for frame in range(2)]

    everything = [still for video in range(40) for still in stills(video)]
    for seed in range(20):
        trained, unseen = ({int(s.video) for s in part} for part in held_out(everything, seed))
        assert (len(trained), len(unseen)) == (35, 5) and {0, 1, 2} < trained
    assert held_out(everything[:20], 0)[1] == []


def test_a_class_is_in_view_through_the_short_gaps_of_a_track():
    rows = [(0, 1, 0.6), (1, 1, 0.6), (1, 2, 0.9), (3, 1, 0.6), (5, 3, 0.5), (9, 3, 0.7)]
    frames, tracks, scores = zip(*rows, strict=True)
    boxes = Boxes.of(np.zeros((6, 4)), "dog", frames, scores, tracks)
    edges = np.array([0, 1, 2, 2.5, 4, 5, 6, 7, 8, 9, 9.5])
    video = in_view("v", boxes, np.column_stack([edges[:-1], edges[1:]]), longest_gap=1)
    assert video.rows() == [(0, 4, "dog"), (5, 6, "dog"), (9, 9.5, "dog")]
    np.testing.assert_allclose(video.scores, [0.7, 0.5, 0.7])


@pytest.mark.parametrize(("rotation", "aspect"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_a_drawn_video_keeps_its_shape_and_says_what_its_colours_are(tmp_path, rotation, aspect):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        stream.codec_context.sample_aspect_ratio, stream.codec_context.colorspace = (
            Fraction(4, 3),
            1,
        )
        stream.set_display_rotation(rotation)
        red = np.repeat(np.array([63, 102, 240], np.uint8), [64 * 48, 32 * 24, 32 * 24])  # BT.709
        frame = av.VideoFrame.from_ndarray(red.reshape(-1, 64), "yuv420p")
        container.mux([*stream.encode(frame), *stream.encode()])
    write_drawn(tmp_path / "b.mp4", Clip(tmp_path / "a.mp4"), Boxes.of([]))
    with av.open(tmp_path / "b.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == aspect
        frame = next(container.decode(video=0))
    assert frame.colorspace == 1
    np.testing.assert_allclose(frame.to_ndarray().ravel(), red, atol=3)
