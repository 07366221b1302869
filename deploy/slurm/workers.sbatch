#!/bin/bash
# Lends nodes to a pool whose Redis runs elsewhere, such as on a service node under start-redis.sh.
#     sbatch --nodes=8 deploy/slurm/workers.sbatch
#SBATCH --job-name=graphpool-workers
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2560M
#SBATCH --time=12:00:00
# SIGTERM comes longer than --time-limit before the end, so the workers finish what they hold.
#SBATCH --signal=TERM@660
#SBATCH --requeue
set -euo pipefail

# From a file that only you can read: a job's script and arguments are shown to others.
GRAPHPOOL_POOL=$(<"${GRAPHPOOL_POOL_FILE:-$HOME/.graphpool-pool}")
export GRAPHPOOL_POOL

# One worker that dies does not take the others with it.
exec srun --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    graphpool worker --concurrency="$SLURM_CPUS_PER_TASK" --time-limit=10m --memory-limit=2GiB
