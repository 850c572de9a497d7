"""The public names, which `bsn_jax.objects` hands out."""

from bsn_jax.data.boxes import Boxes
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import find_objects
from bsn_jax.objects.runs import load_detector
from bsn_jax.objects.tracking.tracker import Tracker
