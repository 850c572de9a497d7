"""The configs that ship with the package, and reading one by name or from a file."""

from bsn_jax.settings import find_recipe
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.paper.config import PaperConfig

_PAPER = PaperConfig().updated(
    {
        "rescale_to": 0,
        "downsample": 1,
        "max_candidates": 4000,
        "tem.hidden": 512,
        "tem.min_boundary_width": 0.0,
        "tem.class_weight": 1.0,
        "tem.window": 100,
        "pem.hidden": 512,
        "suppression.method": "soft",
        "detection.suppression.method": "soft",
    }
)
_RESCALED = _PAPER.updated(
    {
        "rescale_to": 100,
        "max_candidates": 1000,
        "detection.top_classes": 1,
        "detection.rule": "keep",
    }
)

RECIPES: dict[str, Config] = {
    "default": GridConfig(),
    "activitynet_paper": _RESCALED.updated(
        {"suppression.threshold": 0.8, "pem.training_candidates": 1000}
    ),
    "activitynet_release": _RESCALED.updated(
        {
            "min_duration": 1,
            "max_duration": 99,
            "tem.logit_scale": 0.01,
            "tem.boundary_width": 0.1,
            "tem.min_boundary_width": 1.0,
            "tem.class_weight": 0.5,
            "tem.schedule.decay_epochs": (7, 14),
            "tem.schedule.l2": 1e-4,
            "pgm.threshold": 0.5,
            "pgm.relative_threshold": True,
            "pgm.include_ends": True,
            "pgm.bsp_regions": ("centre", "start", "end"),
            "pgm.bsp_smoothing": True,
            "pem.hidden": 256,
            "pem.layer_scale": 0.1,
            "pem.loss": "smooth_l1",
            "pem.sampling": "all",
            "pem.training_candidates": 500,
            "pem.schedule.batch_size": 16,
            "pem.schedule.learning_rate": 1e-2,
            "pem.schedule.l2": 1e-5,
            "suppression.threshold_slope": 0.25,
            "suppression.strict": True,
        }
    ),
    # The paper allows the longest instance; 150 snippets covers over 99% of the training ones.
    "thumos14_paper": _PAPER.updated({"max_duration": 150, "protocol": "thumos14"}),
    "hapt_paper": _PAPER,
}
RECIPES["charades_paper"] = RECIPES["activitynet_paper"]


def get_config(name: str | Config = "default") -> Config:
    """Returns a recipe.

    Args:
        name: One of `RECIPES`, such as "default" or "thumos14_paper", or a Python file whose
            `get_config()` returns one. A `Config` is returned as it is.
    """
    return find_recipe(name, RECIPES, Config)
