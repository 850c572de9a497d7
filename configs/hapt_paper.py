"""The paper's recipe for long videos, on HAPT's accelerometer recordings.

bsn train --config=configs/hapt_paper.py --annotations=hapt/annotations.json \\
    --features=hapt/features --workdir=runs/hapt_paper
"""

import bsn_jax


def get_config() -> bsn_jax.Config:
    return bsn_jax.get_config("hapt_paper")
