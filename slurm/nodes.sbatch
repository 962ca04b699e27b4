#!/bin/bash
# Trains one model on several nodes, a rank for each GPU, through pre-emptions and time limits.
# The arguments are those of `gpuboltz train`. It needs the [mpi] extra and a shared file system.
#
#   sbatch slurm/nodes.sbatch --config genomes.toml --out runs/genomes
#
#SBATCH --job-name=gpuboltz-nodes
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Without --mpi, each rank is alone in its own world. --wait ends the job if a whole node's ranks die.
srun --mpi=pmi2 --wait=20 --cpus-per-task="$SLURM_CPUS_PER_TASK" gpuboltz train --backend cuda "$@"
status=$?

# 75 is "saved, not finished". The count stops a job whose limit is too short even to read the data.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
