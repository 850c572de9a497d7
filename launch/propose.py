"""`bsn propose` as an absl script: python launch/propose.py --flagfile=FILE"""

from bsn_jax.cli import propose
from bsn_jax.cli.command import launch

if __name__ == "__main__":
    launch(propose)
