"""The paper's recipe for short videos, rescaled to 100 steps, on Charades-STA.

bsn train --config=configs/charades_paper.py --annotations=charades_sta/annotations.json \\
    --features=charades_sta/features --workdir=runs/charades_paper
"""

import bsn_jax


def get_config() -> bsn_jax.Config:
    return bsn_jax.get_config("charades_paper")
