#!/usr/bin/env bash
# Runs a bsn command on Slurm. Before its time limit, a job that can resume saves its work and
# requeues itself, at most BSN_MAX_REQUEUES times (20).
#
#   sbatch --nodes=2 launch/slurm.sh train --dataset=DIR --workdir=RUN
#
# Tested against stand-ins for Slurm's commands; it has not met a real cluster.
#SBATCH --job-name=bsn
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

# A job that began from nothing each time would never end, so Slurm must not requeue it either.
case "${1:-} ${2:-}" in
  "train "* | "objects train" | "extract "*) no_requeue= ;;
  *) no_requeue="this command would start from nothing" ;;
esac
for argument; do
  if [[ ${argument,,} =~ ^--?overwrite(=(true|t|1))?$ ]]; then
    no_requeue="--overwrite would discard its work"
  fi
done
if [ "${SLURM_RESTART_COUNT:-0}" -ge "${BSN_MAX_REQUEUES:-20}" ]; then
  no_requeue="it has reached BSN_MAX_REQUEUES"
fi
[ -z "$no_requeue" ] || [ -z "${SLURM_JOB_ID:-}" ] || scontrol update JobId="$SLURM_JOB_ID" Requeue=0

# Slurm requeues a job that is preempted, but not one whose time is up. Without --batch, scancel
# signals only the tasks.
time_is_up=
trap 'time_is_up=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# From Slurm 22.05 on, srun may not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "${PYTHON:-python3}" -m bsn_jax "$@" --distributed &
step=$!
wait "$step"
status=$?
if [ -n "$time_is_up" ]; then
  wait "$step" # The signal ended the first wait early.
  status=$?
  if [ "$status" != 0 ] && [ -n "$no_requeue" ]; then
    echo "The time is up. The job is not started again, as $no_requeue. Raise --time." >&2
  elif [ "$status" != 0 ]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit "$status"
