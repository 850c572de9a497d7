"""The public names of `bsn_jax.objects` that need JAX and the `video` extra."""

from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import find_objects
from bsn_jax.objects.loading import load_detector
from bsn_jax.objects.many_videos import find_all_objects, find_all_shots, write_objects
from bsn_jax.objects.tracking.tracker import Tracker
from bsn_jax.objects.training import train, train_and_evaluate
