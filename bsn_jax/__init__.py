"""BSN (Boundary-Sensitive Network) in JAX: finds when things happen in video."""

from typing import TYPE_CHECKING, Any

from bsn_jax import objects
from bsn_jax.data.results.reading import read_results
from bsn_jax.data.results.result import Result, Results
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.errors import BadVideosError, InputError
from bsn_jax.metrics.evaluation import evaluate
from bsn_jax.metrics.scores import Scores
from bsn_jax.ops.overlap import iou
from bsn_jax.report.writing import write_report
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.paper.config import PaperConfig
from bsn_jax.temporal.recipes import get_config

if TYPE_CHECKING:
    from bsn_jax.api import *  # noqa: F403

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # The names of `api` load on first use, so that `bsn evaluate` never imports JAX.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bsn_jax import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "PEM",
    "TEM",
    "BadVideosError",
    "ClassHead",
    "Config",
    "Curves",
    "Dataset",
    "Detections",
    "DilatedTEM",
    "Encoder",
    "EncoderConfig",
    "GridConfig",
    "GridPEM",
    "GridScorer",
    "InputError",
    "Model",
    "Network",
    "PaperConfig",
    "Place",
    "Prior",
    "Proposals",
    "Result",
    "Results",
    "Scores",
    "Stream",
    "bsp_features",
    "candidates",
    "cover",
    "enable_cache",
    "evaluate",
    "export_model",
    "extract",
    "get_config",
    "greedy_nms",
    "grid_targets",
    "import_model",
    "iou",
    "load",
    "load_encoder",
    "objects",
    "poisson_loss",
    "read_results",
    "soft_nms",
    "tem_labels",
    "tem_loss",
    "train",
    "train_and_evaluate",
    "write_report",
]
