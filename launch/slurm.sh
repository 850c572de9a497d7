#!/usr/bin/env bash
# Runs a bsn command on Slurm, with one task for each GPU. A requeued job continues its run.
#
#   sbatch --nodes=2 launch/slurm.sh train --dataset=DIR --workdir=RUN
#
# Tested against a stand-in for srun; it has not met a real cluster.
#SBATCH --job-name=bsn
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail

exec srun --kill-on-bad-exit=1 "${PYTHON:-python3}" -m bsn_jax "$@" --distributed
