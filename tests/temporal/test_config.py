from pathlib import Path

import pytest

from bsn_jax import Config, InputError, get_config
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
        ({"tem.schedule.decay_epochs": [0]}, "tem.schedule.decay_epochs must be a list"),
        ({"max_duration": "long"}, "or 'auto'"),
        ({"min_duration": 9, "max_duration": 3}, "at most max_duration"),
        ({"pgm.bsp_regions": []}, "pgm.bsp_regions needs at least one"),
    ],
)
def test_bad_settings_are_refused_with_the_valid_choices(changes, message):
    with pytest.raises(InputError, match=message):
        Config().updated(changes)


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
