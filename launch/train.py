"""`bsn train` as an absl script: python launch/train.py --flagfile=FILE"""

from bsn_jax.cli.temporal import train

if __name__ == "__main__":
    train.launch()
