"""`bsn detect` as an absl script: python launch/detect.py --flagfile=FILE"""

from bsn_jax.cli import detect
from bsn_jax.cli.command import launch

if __name__ == "__main__":
    launch(detect)
