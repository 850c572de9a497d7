"""`bsn evaluate` as an absl script: python launch/evaluate.py --flagfile=FILE"""

from bsn_jax.cli import evaluate
from bsn_jax.cli.command import launch

if __name__ == "__main__":
    launch(evaluate)
