"""Those public names of `bsn_jax` that need JAX."""

from bsn_jax.caching import enable_cache
from bsn_jax.encoders.encoder import Encoder, load_encoder
from bsn_jax.encoders.extraction import extract
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.temporal.curves import Curves, tem_labels, tem_loss
from bsn_jax.temporal.grid.losses import grid_targets, poisson_loss
from bsn_jax.temporal.grid.networks import ClassHead, DilatedTEM, GridPEM, Place, Prior
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.importing import import_model
from bsn_jax.temporal.model import Model, export_model, load
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.paper.networks import PEM, TEM
from bsn_jax.temporal.paper.pgm import bsp_features, candidates
from bsn_jax.temporal.predict.streams import Stream
from bsn_jax.temporal.train.training import train, train_and_evaluate
