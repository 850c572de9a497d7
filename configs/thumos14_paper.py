"""The paper's recipe for THUMOS14, whose videos keep their own length.

Durations are limited to 150 snippets, which covers over 99% of the training instances.
The paper allows the longest one, about 700.

bsn train --config=configs/thumos14_paper.py --annotations=thumos14/annotations.json \\
    --curves=thumos14/curves --subset=validation --workdir=runs/thumos14_paper
"""

import bsn_jax


def get_config() -> bsn_jax.Config:
    return bsn_jax.get_config("thumos14_paper")
