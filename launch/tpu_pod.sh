#!/usr/bin/env bash
# Runs a bsn command on every worker of a TPU pod, where bsn-jax and jax[tpu] are installed.
#
#   launch/tpu_pod.sh POD ZONE train --dataset=gs://BUCKET/data --workdir=gs://BUCKET/run
#
# Tested against a stand-in for gcloud; it has not met a real pod.
set -euo pipefail

if [ $# -lt 3 ]; then
  echo "Usage: $0 POD ZONE COMMAND [--flag=value]..." >&2
  exit 2
fi
pod=$1 zone=$2
shift 2

# The workers' shell reads the command again, so each argument is quoted for it.
command=$(printf '%q ' "${PYTHON:-python3}" -m bsn_jax "$@" --distributed)
exec gcloud compute tpus tpu-vm ssh "$pod" --zone="$zone" --worker=all --command="$command"
