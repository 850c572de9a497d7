"""`bsn propose` as an absl script: python launch/propose.py --flagfile=FILE"""

from bsn_jax.cli.temporal import propose

if __name__ == "__main__":
    propose.launch()
