"""The recipe of the authors' released code for ActivityNet-1.3, which mmaction2 follows.

bsn train --config=configs/activitynet_release.py --annotations=activitynet/annotations.json \\
    --features=activitynet/features --workdir=runs/activitynet_release
"""

import bsn_jax


def get_config() -> bsn_jax.Config:
    return bsn_jax.get_config("activitynet_release")
