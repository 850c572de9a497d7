"""The paper's recipe for ActivityNet-1.3: every video is rescaled to 100 steps.

bsn train --config=configs/activitynet_paper.py --annotations=activitynet/annotations.json \\
    --features=activitynet/features --workdir=runs/activitynet_paper
"""

import bsn_jax


def get_config() -> bsn_jax.Config:
    return bsn_jax.get_config("activitynet_paper")
