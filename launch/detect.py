"""`bsn detect` as an absl script: python launch/detect.py --flagfile=FILE"""

from bsn_jax.cli.temporal import detect

if __name__ == "__main__":
    detect.launch()
