"""The public names, which `bsn_jax` hands out."""

from bsn_jax.ops.coverage import cover
from bsn_jax.ops.overlap import iou
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.paper.pem import PEM
from bsn_jax.temporal.paper.pgm import bsp_features, candidates
from bsn_jax.temporal.paper.tem import TEM, Curves
from bsn_jax.temporal.recipes import get_config
from bsn_jax.temporal.runs import load
from bsn_jax.video.config import EncoderConfig
from bsn_jax.video.encoder import Encoder
from bsn_jax.video.encoder_files import load_encoder
