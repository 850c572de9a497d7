"""The same run from files, streamed, from a prepared data set, and in a bucket."""

import json
import shutil
import struct

import filelock
import fsspec
import jax
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from tensorboardX.proto import event_pb2

import bsn_jax
from bsn_jax.cli.main import main

QUICK = [
    "--config=activitynet_paper",
    "--set=rescale_to=64",
    "--set=tem.hidden=8",
    "--set=pem.hidden=8",
]
QUICK += ["--set=tem.schedule.epochs=2", "--set=pem.schedule.epochs=1", "--set=classifier.steps=4"]


def data_flags(folder):
    return [f"--annotations={folder}/annotations.json", f"--features={folder}/features"]


@pytest.fixture(scope="module")
def run(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    main(["train", *data_flags(synthetic), f"--workdir={folder}", *QUICK])
    return folder


def assert_same_model(one, other):
    jax.tree.map(np.testing.assert_array_equal, bsn_jax.load(one), bsn_jax.load(other))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_prepared_data_set_streams_to_the_same_model_and_results(run, synthetic, bsn, tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    bsn("prepare", *data_flags(synthetic), f"--output={tmp_path}/built")
    dataset = f"--dataset={shutil.move(tmp_path / 'built', tmp_path / 'moved')}"
    assert (
        "Streaming"
        in bsn("train", dataset, f"--workdir={tmp_path}/run", *QUICK, "--memory_gb=0").err
    )
    assert_same_model(run, tmp_path / "run")
    for name, data in {"a": [dataset], "b": data_flags(synthetic)}.items():
        bsn(
            "propose",
            f"--model={run}",
            *data,
            "--subset=validation",
            f"--output={tmp_path}/{name}.json",
        )
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    record = tfds.builder_from_directory(tmp_path / "moved").as_data_source("validation")[0]
    assert record["id"] == b"synthetic_003"
    np.testing.assert_array_equal(
        record["features"], np.load(synthetic / "features/synthetic_003.npy")
    )


class StandInBucket(MemoryFileSystem):
    protocol = "az"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("az://"))


def test_everything_can_lie_in_a_bucket(run, synthetic, bsn):
    fsspec.register_implementation("az", StandInBucket, clobber=True)
    (bucket := StandInBucket()).put(str(synthetic), "az://b/data", recursive=True)
    bsn("train", *data_flags("az://b/data"), "--workdir=az://b/run", *QUICK)
    assert_same_model(run, "az://b/run")
    bsn("propose", "--model=az://b/run", *data_flags("az://b/data"), "--output=az://b/p.json")
    assert len(json.loads(bucket.cat("az://b/p.json"))["results"]) == 24
    assert b'"Score"' in bucket.cat("az://b/run/logs/training.jsonl")


def test_a_prepared_data_set_is_read_from_a_bucket(synthetic, bsn):
    fsspec.register_implementation("az", StandInBucket, clobber=True)
    StandInBucket().pipe("az://sets/note", b"")
    bsn("prepare", *data_flags(synthetic), "--output=az://sets/mine")
    assert "Nothing stands in the way" in bsn("check", "--dataset=az://sets/mine").out


def test_a_bucket_gets_no_cut_file_and_none_is_made(synthetic, refusal, monkeypatch):
    def cut(reading, writing):
        writing.write(reading.read(9))
        raise ConnectionError

    def no_credentials(*_, **__):
        raise RuntimeError("Unable to locate credentials")

    fsspec.register_implementation("az", StandInBucket, clobber=True)
    (bucket := StandInBucket()).pipe("az://labels/a.csv", b"old")
    convert = "convert", data_flags(synthetic)[0], "--overwrite"
    assert "no bucket az://lables" in refusal(*convert, "--output=az://lables/a.csv")
    monkeypatch.setattr(shutil, "copyfileobj", cut)
    assert "Cannot write" in refusal(*convert, "--output=az://labels/a.csv")
    assert bucket.cat("az://labels/*") == {"/labels/a.csv": b"old"}
    monkeypatch.setattr(StandInBucket, "exists", no_credentials)
    assert "locate credentials" in refusal(*convert, "--output=az://labels/a.csv")


def test_both_logs_have_losses_scores_and_speed(run):
    lines = [json.loads(line) for line in (run / "logs/training.jsonl").read_text().splitlines()]
    assert {line["stage"] for line in lines} == {"TEM", "PEM", "Classifier", "Score"}
    assert lines[0]["videos_per_second"] > 0
    [data], scalars = [file.read_bytes() for file in run.glob("logs/events.out.tfevents.*")], {}
    while data:
        [size] = struct.unpack("<Q", data[:8])
        event, data = event_pb2.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert scalars["TEM/loss", lines[0]["step"]] == pytest.approx(lines[0]["loss"])
    assert scalars["Score/AUC", 0] == pytest.approx(lines[-1]["AUC"])


def test_a_finished_or_foreign_or_busy_run_is_left_untouched(
    run, synthetic, bsn, refusal, tmp_path
):
    before, usual = contents(run), ["train", f"--workdir={run}", *QUICK]
    data = data_flags(shutil.copytree(synthetic, tmp_path / "data"))
    wider = [flag.replace("tem.hidden=8", "tem.hidden=9") for flag in usual]
    assert "trained already" in bsn(*usual, *data).err
    assert "seed=0, not 1" in refusal(*usual, *data, "--seed=1")
    assert "tem.hidden=8, not 9" in refusal(*wider, *data)
    with filelock.FileLock(run / ".lock"):
        assert "in use by another run" in refusal(*usual, *data)
    file = tmp_path / "data/features/synthetic_000.npy"
    np.save(file, np.load(file) + 1)
    assert "other training data" in refusal(*usual, *data)
    assert contents(run) == before
