"""The library from arrays, with its public names alone, and what users may plug into it."""

import inspect
import json
import types
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, InputError, objects
from bsn_jax.data.annotations import reading
from tests.helpers import arrays_of
from tests.media import texture

QUICK = {"tem.hidden": 8, "pem.hidden": 8, "tem.window": 64, "max_duration": 32}
QUICK |= {"classifier.enabled": False, "max_candidates": 800}
QUICK_GRID = {"grid.steps": 60, "grid.prior_steps": 20, "grid.held_out": 0.0}
QUICK_GRID |= QUICK | {"grid.learning_rate": 0.02}
QUICK |= {"tem.schedule.learning_rate": 0.03}


@pytest.fixture(scope="module")
def data(synthetic):
    features, annotations, subsets = arrays_of(synthetic)
    return Dataset.from_arrays(features, annotations, subsets=subsets, snippet_seconds=0.5)


@pytest.fixture(scope="module")
def model(data):
    return bsn_jax.train(data, bsn_jax.get_config("hapt_paper").updated(QUICK))


def test_arrays_give_the_commands_model_and_scores(data, model, synthetic, bsn, tmp_path):
    files = f"--annotations={synthetic}/annotations.json", f"--features={synthetic}/features"
    changes = [f"--set={k}={v}" for k, v in QUICK.items()]
    bsn("train", *files, f"--workdir={tmp_path}", "--config=hapt_paper", *changes)
    jax.tree.map(np.testing.assert_array_equal, bsn_jax.load(tmp_path).params, model.params)
    scores = bsn_jax.evaluate(data, model.propose_all(data.subset("validation")), budget="fixed")
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["AUC"] > 50 and (scores["AUC"], scores["AR@10"]) == (
        stored["AUC"],
        stored["AR@10"],
    )
    assert "validation: activitynet protocol" in str(scores)


def test_a_bad_array_costs_no_other_videos_result(model):
    good = np.random.default_rng(0).normal(size=(40, 8))
    arrays = {"a": good, "nan": good * np.nan, "narrow": good[:, :2], "list": good.tolist()}
    with pytest.raises(bsn_jax.BadVideosError, match=r"(?s)'nan' has NaN.*'narrow' has 2") as error:
        model.propose_all(Dataset.from_arrays(arrays))
    found = model.propose_all(Dataset.from_arrays(arrays, skip_bad=True))
    assert list(found) == list(error.value.results) == ["a", "list"]
    np.testing.assert_array_equal(found["a"].scores, found["list"].scores)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1,)], "must be"),
        ([(1, 2, "a", 4)], "must be"),
        ([("a", 1, 2)], "must be"),
        ([(2, 1)], "start ≤ end"),
        ([(1, np.nan)], "finite"),
    ],
)
def test_bad_annotations_are_named(rows, message):
    with pytest.raises(InputError, match=f"'v'.*{message}"):
        Dataset.from_arrays(None, {"v": rows})


def test_results_may_be_plain_lists_in_any_order(tmp_path):
    truth = Dataset.from_arrays(None, {"v": [(2, 4, "run")]})
    found = {"v": ([[7, 9], [2, 4]], [0.1, 0.9], ["run", "run"])}
    scores = bsn_jax.evaluate(truth, found, budget="fixed")
    assert (scores["AR@1"], scores["mAP"], scores["AP/run"]) == (100, 100, 100)
    bsn_jax.write_report(tmp_path / "r.html", found, truth, curves=None)
    assert '["mAP",100.0,' in (tmp_path / "r.html").read_text()
    with pytest.raises(InputError, match="as many of each"):
        bsn_jax.evaluate(truth, {"v": ([[2, 4]], [0.1, 0.9])})


class SmallTEM(nn.Module):
    width: int = 12

    @nn.compact
    def __call__(self, features, length):
        around = jnp.concatenate([jnp.roll(features, shift, 0) for shift in (-2, 0, 2)], axis=1)
        drop = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))
        return drop(nn.relu(nn.Dense(self.width)(around)))


@pytest.mark.parametrize("recipe", [pytest.param("default", marks=pytest.mark.slow), "hapt_paper"])
def test_a_users_tem_trains_saves_and_loads(data, recipe, tmp_path):
    config = bsn_jax.get_config(recipe).updated(QUICK_GRID if recipe == "default" else QUICK)
    model, scores = bsn_jax.train_and_evaluate(data, config, tem=SmallTEM(), workdir=tmp_path)
    assert scores["AUC"] > scores["blind/AUC"] and "body" in model.params["tem"]["params"]
    jax.tree.map(np.testing.assert_array_equal, bsn_jax.load(tmp_path, tem=SmallTEM()), model)
    with pytest.raises(InputError, match=r"tem=SmallTEM\("):
        bsn_jax.load(tmp_path)
    with pytest.raises(InputError, match="already holds a run with custom_tem"):
        bsn_jax.train(data, config, tem=SmallTEM(5), workdir=tmp_path)


def test_a_model_from_frames_in_memory_reads_videos_once_it_is_saved(tiny_resnet, tmp_path):
    frames = {str(seed): np.stack([texture(seed)] * 10 + [texture(9)] * 10) for seed in range(2)}
    videos = Dataset.from_arrays(frames, dict.fromkeys(frames, ((2, 4),)), kind="videos", fps=4)
    encoder = bsn_jax.EncoderConfig(backbone=str(tiny_resnet), size=48)
    features = bsn_jax.extract(videos, encoder=encoder)
    config = bsn_jax.get_config("hapt_paper").updated(
        QUICK | {"pem.enabled": False, "pgm.include_ends": True}
    )
    model = bsn_jax.train(features, config)
    model.save(tmp_path / "first")
    bsn_jax.load(tmp_path / "first").save(tmp_path / "second")
    expected, found = (
        model.propose_all(features),
        bsn_jax.load(tmp_path / "second").propose_all(videos),
    )
    assert len(found["1"].scores)
    np.testing.assert_allclose(found["1"].segments, expected["1"].segments)


def test_a_new_annotation_format_needs_only_its_module_and_one_entry(monkeypatch, tmp_path):
    module = types.SimpleNamespace(
        recognises=lambda file: file.suffix == ".pair",
        read=lambda file: [file.own_video([file.text.split()])],
    )
    monkeypatch.setattr(reading, "FORMATS", (module, *reading.FORMATS))
    (tmp_path / "v.pair").write_text("1 2")
    assert Dataset.open(tmp_path / "v.pair").videos[0].segments.tolist() == [[1, 2]]


@pytest.mark.parametrize("package", [bsn_jax, objects])
def test_every_public_name_is_on_the_api_page_and_explains_its_arguments(package):
    page = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    for name in package.__all__:
        value = getattr(package, name)
        assert value.__doc__ and f"`{name}" in page, name
        if not (inspect.isclass(value) or inspect.ismodule(value)):
            arguments = inspect.signature(value).parameters
            assert not [key for key in arguments if f"{key}:" not in value.__doc__], name
