import json
from pathlib import Path

import pytest

from bsn_jax import Config, GridConfig, InputError, PaperConfig, get_config
from bsn_jax.temporal.recipes import RECIPES

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tem.hiden": 3}, "no setting 'tem.hiden'. Choose from: tem.hidden, "),
        ({"nonsense": 3}, "Choose from: .*rescale_to"),
        ({"tem.hidden": 0}, "tem.hidden must be a whole number from 1 to 8192, not 0"),
        ({"tem.hidden": 2.5}, "a whole number"),
        ({"tem.hidden": True}, "a whole number"),
        ({"suppression.threshold": float("nan")}, "a number from 0 to 1"),
        ({"suppression.method": "hard"}, "suppression.method must be .*'soft' or 'greedy'"),
        (
            {"scorer": "peaks", "tem.schedule.decay_epochs": [0]},
            "tem.schedule.decay_epochs must be a list",
        ),
        ({"max_duration": "long"}, "or 'auto'"),
        ({"min_duration": 9, "max_duration": 3}, "at most max_duration"),
        ({"scorer": "gird"}, "scorer must be 'grid' or 'peaks'"),
        ({"scorer": "peaks", "pgm.bsp_regions": []}, "pgm.bsp_regions needs at least one"),
    ],
)
def test_bad_settings_are_refused_with_the_valid_choices(changes, message):
    with pytest.raises(InputError, match=message):
        Config().updated(changes)


@pytest.mark.parametrize(
    ("recipe", "changes", "reason"),
    [
        ("default", {"classifier.hidden": 8}, "scorer=grid"),
        ("default", {"pgm.threshold": 0.1}, "scorer=grid"),
        ("default", {"suppression.epsilon": 0.1}, "suppression.method=coverage"),
        ("hapt_paper", {"grid.steps": 9}, "scorer=peaks"),
        ("hapt_paper", {"classifier.enabled": False, "classifier.steps": 9}, "classifier.enabled"),
        ("hapt_paper", {"pem.enabled": False, "pem.schedule.epochs": 9}, "pem.enabled"),
        ("activitynet_release", {"pem.positive_iou": 0.9}, "pem.sampling=all"),
    ],
)
@pytest.mark.parametrize("method", ["updated", "with_overrides"])
def test_a_change_without_effect_is_refused(method, recipe, changes, reason):
    with pytest.raises(InputError, match=f"{[*changes][-1]} has no effect with {reason}"):
        getattr(get_config(recipe), method)(changes)


@pytest.mark.parametrize("name", RECIPES)
def test_flat_values_rebuild_the_config(name):
    assert Config().updated(RECIPES[name].flat()) == RECIPES[name]


@pytest.mark.parametrize("name", sorted(RECIPES.keys() - {"default"}))
def test_each_recipe_has_a_file_that_says_how_to_run_it(name):
    path = CONFIGS / f"{name}.py"
    assert get_config(str(path)) == get_config(name)
    assert f"bsn train --config=configs/{name}.py" in path.read_text()


@pytest.mark.parametrize(
    ("source", "message"), [("x = 1", "needs a function get_config"), ("1 / 0", "ZeroDivision")]
)
def test_a_broken_config_file_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=f"mine.py.*{message}"):
        get_config(str(tmp_path / "mine.py"))


def test_another_scorer_keeps_the_settings_that_both_have():
    config = Config(max_duration=9).with_overrides({"scorer": "peaks", "pem.loss": "smooth_l1"})
    assert (type(config), config.max_duration, config.pem.loss) == (PaperConfig, 9, "smooth_l1")
    assert type(Config()) is GridConfig and "pgm.threshold" not in Config().flat()


def test_every_key_of_a_stored_run_is_a_setting_of_its_scorer_or_of_the_other():
    stored = json.loads((CONFIGS.parent / "tests/stored/run_1_default/run.json").read_text())
    assert stored["config"].keys() <= GridConfig().flat().keys() | PaperConfig().flat().keys()
