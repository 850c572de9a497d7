"""`bsn train` as an absl script: python launch/train.py --flagfile=FILE"""

from bsn_jax.cli import train
from bsn_jax.cli.command import launch

if __name__ == "__main__":
    launch(train)
