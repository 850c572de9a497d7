"""`bsn objects`, with a tiny random DINOv2 on coloured rectangles."""

import collections
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from bsn_jax import objects
from bsn_jax.cli.main import main
from bsn_jax.data.boxes import Boxes, read_boxes, write_boxes
from bsn_jax.errors import BadVideosError
from bsn_jax.media.clips import Clip
from bsn_jax.objects import ImageSet
from bsn_jax.training.calibration import DEFAULT_CALIBRATION
from tests.media import scene, voc_xml, write_dinov2, write_image, write_video, write_voc

SMALL = "ranker.size=64 ranker.hidden=32 ranker.steps=300 ranker.batch_size=4"
PATH = [(10 + 2 * frame, 20, 55 + 2 * frame, 60) for frame in range(12)]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    return write_voc(
        tmp_path_factory.mktemp("voc"),
        train=[*range(36), *range(100, 106)],
        val=[*range(34, 42), 106],
    )


@pytest.fixture(scope="module")
def train(voc, tmp_path_factory):
    changes = [f"backbone={write_dinov2(tmp_path_factory.mktemp('dinov2'))}", *SMALL.split()]
    return ["objects", "train", f"--voc={voc}", *(f"--set={change}" for change in changes)]


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    main([*train, f"--workdir={(folder := tmp_path_factory.mktemp('run'))}"])
    return folder


@pytest.fixture
def video(tmp_path):
    """A red rectangle moves; after a cut, a blue one does."""
    images = [scene([box], ["red"]) for box in PATH] + [scene([box], ["blue"], 1) for box in PATH]
    truth = Boxes.of(PATH * 2, ["red"] * 12 + ["blue"] * 12, range(24))
    write_boxes(tmp_path / "truth.csv", [("clip", truth)])
    return write_video(tmp_path / "clip.mp4", images, np.arange(24) / 12)


def scores(bsn, results, *truth):
    bsn("objects", "evaluate", *truth, f"--results={results}", f"--output={results}.json")
    return json.loads(Path(f"{results}.json").read_text())


def test_it_learns_and_the_commands_agree_with_the_run(run, voc, bsn, tmp_path):
    data, trained = (f"--voc={voc}", "--subset=val"), json.loads((run / "metrics.json").read_text())
    assert trained["mAP"] > 80 and trained["F1"] > 80
    commands = {"likely": ["detect"], "ranked": ["detect", "--ranked"], "propose": ["propose"]}
    for name, command in commands.items():
        bsn("objects", *command, f"--model={run}", *data, f"--output={tmp_path}/{name}.csv")
    likely, ranked = (scores(bsn, tmp_path / f"{name}.csv", *data) for name in ("likely", "ranked"))
    assert ranked | {key: likely[key] for key in ("precision", "recall", "F1")} == pytest.approx(
        trained
    )
    assert (
        "000106"
        in read_boxes(tmp_path / "ranked.csv").keys() - read_boxes(tmp_path / "likely.csv").keys()
    )
    assert (
        json.loads((run / "run.json").read_text())["calibration"] != DEFAULT_CALIBRATION._asdict()
    )
    proposed = scores(bsn, tmp_path / "propose.csv", *data)
    assert proposed["recall@20"] > 80 and "mAP" not in proposed


def test_run_again_it_trains_nothing_and_refuses_other_settings(run, train, bsn, refusal):
    messages = bsn(*train, f"--workdir={run}").err
    assert "trained already" in messages and "Leaving out 2 training images" in messages
    assert "classes" in refusal(*train, f"--workdir={run}", "--classes=red")
    assert "no class 'green'" in refusal(*train, f"--workdir={run}", "--classes=green")


def test_objects_are_tracked_up_to_the_cut_and_drawn(run, video, bsn, tmp_path):
    from bsn_jax.media.decoding import read_frames

    flags = "objects", "detect", f"--model={run}", f"--videos={video}"
    bsn(
        *flags,
        f"--output={tmp_path}/a.csv",
        f"--drawn={tmp_path}/drawn",
        f"--summary={tmp_path}/in_view.csv",
    )
    assert scores(bsn, tmp_path / "a.csv", f"--boxes={tmp_path}/truth.csv")["mAP"] > 90
    best = read_boxes(tmp_path / "a.csv")["clip"]
    assert best.labels.tolist() == ["red"] * 12 + ["blue"] * 12
    assert [len(set(best.tracks[part])) for part in (slice(12), slice(12, 24), slice(24))] == [
        1,
        1,
        2,
    ]
    pairs = zip(*(read_frames(Clip(p)) for p in (video, tmp_path / "drawn/clip.mp4")), strict=True)
    assert all(np.abs(a.rgb(None).astype(int) - b.rgb(None)).max() > 100 for a, b in pairs)
    (tmp_path / "events.csv").write_text("video,start,end,label\nclip,0,1,red\nclip,1,2,blue\n")
    events = f"--annotations={tmp_path}/events.csv", f"--results={tmp_path}/in_view.csv"
    bsn("evaluate", *events, "--iou=0.95", f"--output={tmp_path}/events.json")
    assert json.loads((tmp_path / "events.json").read_text())["mAP"] == 100


def test_empty_footage_has_no_boxes_in_any_output(run, bsn, refusal, tmp_path):
    video = write_video(tmp_path / "empty.mp4", [scene([], [])] * 6, np.arange(6) / 6)
    flags = "objects", "detect", f"--model={run}", f"--videos={video}"
    printed = bsn(*flags, f"--output={tmp_path}/a.csv", f"--summary={tmp_path}/b.csv")
    assert "No object was found in empty" in printed.err and not read_boxes(tmp_path / "a.csv")
    write_boxes(tmp_path / "truth.csv", [("empty", Boxes.of(PATH[:1], "red"))])
    assert scores(bsn, tmp_path / "a.csv", f"--boxes={tmp_path}/truth.csv")["F1"] == 0
    files = f"--boxes={tmp_path}/a.csv", f"--results={tmp_path}/b.csv", f"--videos={video}"
    bsn("report", *files, f"--output={tmp_path}/report.html")
    bsn(*flags, f"--output={tmp_path}/a.json")
    coco = json.loads((tmp_path / "a.json").read_text())
    assert ([image["frame"] for image in coco["images"]], coco["annotations"]) == ([*range(6)], [])
    write_image(tmp_path / "frames/1.png", scene([], []))
    outputs = f"--output={tmp_path}/a.csv", f"--summary={tmp_path}/b.csv"
    assert "Give --fps" in refusal(*flags[:-1], f"--videos={tmp_path}/frames", *outputs)
    assert "Drop --ranked" in refusal(*flags, "--ranked", *outputs)


def test_coco_output_without_tracking_despite_a_broken_video(run, video, refusal, tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    (tmp_path / "broken.mp4").write_text("no video")
    flags = f"--videos={tmp_path}", f"--output={tmp_path}/a.json", "--set=tracking.enabled=false"
    assert "broken.mp4" in refusal(
        "objects", "detect", f"--model={run}", *flags, "--max_proposals=1"
    )
    found = coco.COCO(tmp_path / "a.json")
    [row] = found.imgToAnns[1]
    assert (len(found.imgs), found.imgs[1]["width"], found.cats[row["category_id"]]["name"]) == (
        24,
        128,
        "red",
    )
    np.testing.assert_allclose(row["bbox"], [10, 20, 45, 40], atol=10)


@pytest.fixture
def as_accelerator(monkeypatch):
    """Switches to an accelerator's batch sizes, and returns a log of calls and of waits."""
    from bsn_jax.objects import programs

    calls, call, device_get = (
        collections.defaultdict(list),
        programs.Program.__call__,
        jax.device_get,
    )

    def wait(tree):
        calls["waits"] += [tree] if jax.tree.leaves(tree) else []
        return device_get(tree)

    def switch():
        monkeypatch.setattr(programs, "batch_size", lambda cpu, accelerator: accelerator)
        monkeypatch.setattr(
            programs.Program, "__call__", lambda self, *a: calls[self].append(a) or call(self, *a)
        )
        monkeypatch.setattr(jax, "device_get", wait)
        return calls

    return switch


def assert_same_boxes(found, expected):
    assert len(expected.frames) and [*map(list, found[:3])] == [*map(list, expected[:3])]
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.corners, expected.corners, atol=0.1)


@pytest.mark.slow
def test_an_accelerator_finds_the_same_boxes_and_is_seldom_waited_for(
    run, video, as_accelerator, monkeypatch
):
    from bsn_jax.objects import detecting

    detector = objects.load_detector(run)
    expected = objects.find_objects(detector, video)
    calls = as_accelerator()
    assert_same_boxes(objects.find_objects(detector, video), expected)
    # One wait is for the four key frames, and one for each shot's tracking.
    assert len(calls.pop("waits")) == 3
    assert sum(map(len, calls.values())) <= 7 * 24 + 2
    for program, (arguments, *_) in calls.items():
        traced = jax.jit(program.function, static_argnums=program.static).trace(*arguments)
        traced.lower(lowering_platforms=("cuda", "tpu"))
    monkeypatch.setattr(detecting, "MAX_WAITING_BYTES", 2**22)
    assert_same_boxes(objects.find_objects(detector, video), expected)
    assert len(calls["waits"]) == 5


def test_an_accelerator_takes_images_in_batches_around_a_broken_one(run, as_accelerator, tmp_path):
    detector = objects.load_detector(run)
    images = {str(i): scene([PATH[i % 12]], ["red" if i % 3 else "blue"], i) for i in range(20)}
    expected = objects.find_all_objects(detector, images)
    (broken := tmp_path / "broken.png").write_text("no image")
    calls = as_accelerator()
    with pytest.raises(BadVideosError, match=r"broken\.png") as error:
        objects.find_all_objects(detector, {"broken": broken} | images)
    assert [*error.value.results] == [*images] and len(calls["waits"]) == 2
    for name, found in error.value.results.items():
        assert_same_boxes(found, expected[name])


def test_a_detector_has_a_short_repr(run):
    text = repr(objects.load_detector(run))
    assert text.startswith("Detector(classes=['blue', 'red']") and len(text) < 250


def test_the_example_in_the_docs_runs(run, video, monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs/objects.md").read_text(encoding="utf-8")
    shutil.copytree(run, tmp_path / "runs/objects")
    monkeypatch.chdir(tmp_path)
    exec(page.partition("```python")[2].partition("```")[0], names := {})
    assert set(names["boxes"].frames) == set(range(24))


@pytest.mark.slow
def test_the_paper_recipe_ranks_by_trees_alone(train, tiny_resnet, video, bsn, refusal, tmp_path):
    changes = "ranker.pool=30", "classifier.size=32", "classifier.tuning.steps=20"
    paper = [
        *train,
        "--config=paper",
        f"--workdir={tmp_path}/run",
        *(f"--set={c}" for c in changes),
    ]
    assert "needs a ResNet" in refusal(*paper)
    paper = [flag for flag in paper if not flag.startswith("--set=backbone=")]
    bsn(*paper, f"--set=backbone={tiny_resnet}", "--eval_subset=none", "--overwrite")
    bsn(
        "objects",
        "propose",
        f"--model={tmp_path}/run",
        f"--videos={video}",
        f"--output={tmp_path}/a.csv",
    )
    assert scores(bsn, tmp_path / "a.csv", f"--boxes={tmp_path}/truth.csv")["recall@5"] >= 50


def test_test_frames_are_left_out_but_trainval_keeps_val(tmp_path):
    write_voc(tmp_path, trainval=range(6), val=range(2, 4), test=range(5, 6))
    training, scored = ImageSet.open_split(tmp_path, "trainval")
    assert ([int(still.video) for still in training.stills], [*scored.clips]) == (
        [0, 1, 2, 3, 4],
        ["000005"],
    )
    training, _ = ImageSet.open_split(tmp_path, "trainval", "val")
    assert [int(still.video) for still in training.stills] == [0, 1, 4]


def test_a_subset_is_known_by_its_words_and_not_by_its_letters(tmp_path):
    write_voc(tmp_path, latest=range(6), test=range(5, 7))
    training, scored = ImageSet.open_split(tmp_path, "latest")
    assert (len(training.stills), len(scored.stills)) == (5, 2)


def test_a_longer_list_has_more_boxes_and_not_more_labels(run):
    detector = objects.load_detector(run).with_settings({"detection.boxes": 2})
    found = objects.find_objects(detector, scene([PATH[0]], ["red"]), 24)
    assert len(np.unique(found.corners, axis=0)) > 4


def test_an_image_that_does_not_fit_its_annotation_is_refused(train, voc, refusal, tmp_path):
    copy = shutil.copytree(voc, tmp_path / "voc")
    write_image(copy / "JPEGImages/000003.jpg", scene([], [], width=96, height=128))
    (copy / "Annotations/000003.xml").write_text(voc_xml([], []))
    train = [f"--voc={copy}" if flag.startswith("--voc=") else flag for flag in train]
    assert "000003.jpg is 96 × 128" in refusal(*train, f"--workdir={tmp_path}/run")


def test_the_two_kinds_of_run_are_told_apart(run, video, refusal, tmp_path):
    flags = f"--videos={video}", f"--output={tmp_path}/a.csv"
    assert "a run of `bsn objects train`" in refusal("propose", f"--model={run}", *flags)
    other = Path(__file__).parents[1] / "stored/run_1_default"
    assert "a run of `bsn train`" in refusal("objects", "detect", f"--model={other}", *flags)
    assert "fixed by training" in refusal(
        "objects", "detect", f"--model={run}", *flags, "--set=ranker.hidden=9"
    )


@pytest.mark.slow
def test_two_processes_train_and_detect_as_one(run, train, voc, bsn, tmp_path):
    launcher = [
        sys.executable,
        Path(__file__).parents[2] / "launch/local.py",
        "--processes=2",
        "--",
    ]
    subprocess.run([*launcher, *train, f"--workdir={tmp_path}/run"], check=True, timeout=300)
    detect = "objects", "detect", f"--model={tmp_path}/run", f"--voc={voc}", "--subset=val"
    subprocess.run([*launcher, *detect, f"--output={tmp_path}/two.csv"], check=True, timeout=300)
    bsn(*detect, f"--output={tmp_path}/one.csv")
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text()
    assert scores(bsn, tmp_path / "two.csv", *detect[3:])["F1"] > 80
    first, second = (
        (folder / "logs/training.jsonl").read_text().splitlines()[0]
        for folder in (run, tmp_path / "run")
    )
    assert json.loads(second)["loss"] == pytest.approx(json.loads(first)["loss"], rel=0.01)


@pytest.mark.slow
def test_the_library_trains_and_scores_from_arrays_as_the_command_does(run, voc, tmp_path):
    from bsn_jax.media.images import read_image

    def in_memory(images):
        pixels = {still.video: read_image(still.image) for still in images.stills}
        return ImageSet.from_arrays(pixels, {still.video: still.truth for still in images.stills})

    training, scored = map(in_memory, ImageSet.open_split(voc))
    objects.train(training, objects.load_detector(run).config).save(tmp_path)
    found = objects.find_all_objects(objects.load_detector(tmp_path), scored)
    trained = json.loads((run / "metrics.json").read_text())
    assert objects.evaluate(scored, found)["F1"] == pytest.approx(trained["F1"])
