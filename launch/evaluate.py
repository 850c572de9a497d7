"""`bsn evaluate` as an absl script: python launch/evaluate.py --flagfile=FILE"""

from bsn_jax.cli.data import evaluate

if __name__ == "__main__":
    evaluate.launch()
