"""Stopped at any operation on a file, a replacement leaves the old work or the new work."""

import contextlib
import itertools
import os
from pathlib import Path

import fsspec
import jax
import numpy as np
import pytest

import bsn_jax
from bsn_jax.data import prepared
from bsn_jax.data.features import encoder_folder
from bsn_jax.data.files import as_path, copy_tree, files_under, read_json, remove_tree, write_json
from bsn_jax.encoders import storage
from bsn_jax.encoders.link import EncoderLink
from bsn_jax.temporal.network import Network
from bsn_jax.training import run_files
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.run import Run
from tests.cli.test_storage import StandInBucket

STORED = Path(__file__).parent / "stored"
OTHER_WAYS = "disk full", "killed in a bucket"
CHANGES = {
    os: ("mkdir", "rmdir", "unlink", "replace", "link", "utime"),
    StandInBucket: ("rm_file", "cp_file"),
}


class Killed(BaseException):
    pass


@contextlib.contextmanager
def stopped_at(count, owner, is_killed):
    """Fails the change with this number. After a kill, no later one happens either."""
    numbers, stops = itertools.count(), []

    def guarded(function):
        def change(*arguments, **keywords):
            if (number := next(numbers)) == count or (is_killed and number > count):
                stops.append(number)
                raise Killed if is_killed else OSError(28, "No space left on device")
            return function(*arguments, **keywords)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in CHANGES[owner]:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        try:
            yield stops
        except (Killed, bsn_jax.InputError):
            assert stops


@pytest.fixture(
    params=["killed", *(pytest.param(way, marks=pytest.mark.slow) for way in OTHER_WAYS)]
)
def sweep(request, tmp_path):
    """Stops `replace` at each change in turn. `read` must then give the old work or the new."""
    root, owner = tmp_path, os
    if "bucket" in request.param:
        fsspec.register_implementation("az", StandInBucket, clobber=True)
        StandInBucket().pipe("az://sweep/note", b"")
        root, owner = as_path("az://sweep/work"), StandInBucket

    def run(create, replace, read):
        create(start := root / "start")
        write_json(start / "notes.txt", "mine")
        old, seen = read(start), []
        for count in itertools.count():
            remove_tree(folder := root / "folder")
            copy_tree(start, folder)
            with stopped_at(count, owner, "killed" in request.param) as stops:
                replace(folder)
            seen.append(read(folder))
            if not stops:
                break
            replace(folder)
            seen.append(read(folder))
            assert seen[-1] != old and read_json(folder / "notes.txt") == "mine"
        assert count > 5 and set(seen) == {old, seen[-1]} and old != seen[-1]
        assert {child.name for child in folder.iterdir() if child.name[0] == "."} <= {".lock"}

    yield run
    remove_tree(root)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    """Puts plain files in place of Orbax's and TensorBoard's, which are slow to write."""

    def save(folder, params):
        remove_tree(folder)
        for name in "ab":
            write_json(folder / name, float(np.sum(jax.tree.leaves(params)[0])))

    def load(folder, _):
        [total] = {read_json(folder / name) for name in "ab"}
        return {"total": np.float32(total)}

    class Logs(contextlib.ExitStack):
        def __init__(self, folder):
            super().__init__()
            self.write = lambda stage, _, figures: write_json(folder / stage, figures)

    monkeypatch.setattr("bsn_jax.training.run.Logs", Logs)
    monkeypatch.setattr(storage, "_weight_shapes", lambda *_: True)
    for module in run_files, storage:
        monkeypatch.setattr(module, "save_weights", save)
        monkeypatch.setattr(module, "load_weights", load)


def test_a_saved_model(sweep):
    base = bsn_jax.Model(Network({}, bsn_jax.get_config("hapt_paper"), "features", 3, 1))

    def save(number):
        model = base.replace(params={"total": np.float32(number)}, classes=(str(number),))
        return lambda folder: model.save(folder, overwrite=True)

    def read(folder):
        return (model := bsn_jax.load(folder)).classes, float(model.params["total"])

    sweep(save(1), save(2), read)


def training(seed, data, steps=None):
    """A training of two steps, which continues after those that it has a checkpoint of."""

    def run(folder):
        def train():
            for step in "12":
                if not (path := trainer.checkpoints / step).exists():
                    write_json(path, [seed, data])
                    (steps or []).append(step)
                assert read_json(path) == [seed, data]
            trainer.logs.write(f"seed {seed}", 0, {})
            return seed

        def save(model, folder):
            run_files.write_model(folder, model, {"format_version": 1, "data": data})

        with Run(folder, {}, trainer := Trainer(seed), overwrite=True) as run:
            run.trained(data, train, save, trained)
            run.record({"seed": seed})

    return run


def trained(folder):
    with run_files.described(folder, "temporal", 1) as description:
        return description["data"], float(run_files.read_weights(folder, None)["total"])


@pytest.mark.slow
def test_a_training(sweep):
    sweep(training(1, "labels"), training(1, "corrected"), trained)


def test_an_overwriting_training_resumes_and_leaves_nothing_of_the_old_run(tmp_path, monkeypatch):
    training(1, "labels")(tmp_path)
    steps = ["begun"]
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(run_files, "save_weights", None)
        training(2, "labels", steps)(tmp_path)
    training(1, "labels")(tmp_path)
    assert trained(tmp_path) == ("labels", 1) and steps == ["begun", "1", "2"]
    training(2, "labels", steps)(tmp_path)
    assert trained(tmp_path) == ("labels", 2) and steps == ["begun", "1", "2"]
    assert read_json(tmp_path / "metrics.json") == {"seed": 2}
    assert {path.name for path in tmp_path.glob("logs/*")} == {"seed 2", "Score"}
    assert not (tmp_path / "checkpoints").exists()


def test_an_encoder_that_is_tuned_anew_leaves_the_old_models_alone(tmp_path):
    training(1, "labels")(tmp_path)
    write_json(tmp_path / "encoder/encoder.json", "old")
    with Run(tmp_path, {}, Trainer(1), overwrite=True) as run:
        path = run.workspace(["encoder"]) / "encoder/encoder.json"
        assert read_json(path) == "old"
        write_json(path, "new")
        assert read_json(tmp_path / "encoder/encoder.json") == "old"
        run.trained("corrected", int, lambda _, to: write_json(to / "run.json", {}), trained)
    assert read_json(tmp_path / "encoder/encoder.json") == "new"


@pytest.mark.slow
def test_an_encoder(sweep):
    def save(name):
        stored = storage.read_encoder(name)
        return lambda folder: storage.write_encoder(stored, folder, overwrite=True)

    def read(folder):
        return (stored := storage.read_encoder(folder)).identity, float(
            stored.parts.params["total"]
        )

    with pytest.MonkeyPatch.context() as patch:
        totals = iter([1.0, 2.0])
        patch.setattr(storage, "load_weights", lambda *_: {"total": next(totals)})
        first, second = save(STORED / "features_1"), save(STORED / "features_2")
    sweep(first, second, read)


@pytest.mark.slow
def test_a_copied_encoder(sweep):
    def copy(home):
        link = EncoderLink(encoder_folder.stored_identity(home), home)
        return lambda folder: link.copy_to(folder, overwrite=True)

    def read(folder):
        identity = encoder_folder.stored_identity(folder)
        return identity, len(files_under(encoder_folder.weights_path(folder, identity)))

    sweep(copy(STORED / "features_1"), copy(STORED / "features_2"), read)


@pytest.mark.slow
def test_extracted_features(sweep, monkeypatch):
    pytest.importorskip("av")
    videos = dict.fromkeys("ab", np.zeros((1, 2, 2, 3), np.uint8))
    data = bsn_jax.Dataset.from_arrays(videos, kind="videos", fps=1)
    config = bsn_jax.EncoderConfig(streams="spatial", size=32, snippet_seconds=1)

    def extract(name):
        encoder = bsn_jax.Encoder.custom(lambda _, images: images[:, 0, 0], {}, name, config)
        return lambda folder: bsn_jax.extract(data, folder, encoder=encoder, overwrite=True)

    def read(folder):
        reader = bsn_jax.Dataset.open(features=folder).reader()
        sequences, summaries = reader.scan()
        reader.bad.report()
        assert summaries["a"].encoder == encoder_folder.stored_identity(folder)
        return tuple(float(sequences[name].values[0, 0]) for name in "ab")

    def encode(encoder, _):
        return np.full((1, 3), len(encoder.config.backbone), np.float32), 1.0

    monkeypatch.setattr(bsn_jax.Encoder, "encode", encode)
    sweep(extract("old"), extract("newer"), read)


@pytest.mark.slow
def test_a_prepared_data_set(sweep, monkeypatch):
    def build(scratch, splits, _):
        for name in ("dataset_info.json", *(f"bsn_features-{split}.0" for split in splits)):
            write_json(Path(scratch, name), [*splits])
        return Path(scratch)

    def save(subset):
        arrays, rows = {"a": np.ones((4, 2))}, {"a": [(0, 1)]}
        data = bsn_jax.Dataset.from_arrays(arrays, rows, subsets={"a": subset}, snippet_seconds=1)
        return lambda folder: data.save(folder, overwrite=True)

    def read(folder):
        [subset] = bsn_jax.Dataset.open(dataset=folder).subsets
        home = prepared.staging.holder(folder, "bsn_index.json")
        [records] = home.glob("bsn_features-*")
        assert read_json(records) == read_json(home / "dataset_info.json") == [subset]
        return subset

    monkeypatch.setattr(prepared, "_build", build)
    sweep(save("training"), save("validation"), read)


def test_a_record_that_leads_out_of_its_folder_is_refused(tmp_path):
    (tmp_path / "run/.new_run").mkdir(parents=True)
    write_json(tmp_path / "run/.replacing.json", {"stage": ".new_run", "entries": ["../mine"]})
    (tmp_path / "mine").touch()
    with pytest.raises(bsn_jax.InputError, match="damaged"):
        training(1, "labels")(tmp_path / "run")
    assert (tmp_path / "mine").exists()
