#!/bin/bash
# Trains on one GPU until the run is finished, through pre-emptions and time limits.
# The arguments are those of `gpuboltz train`:
#
#   sbatch slurm/one-gpu.sbatch --config genomes.toml --out runs/genomes
#
#SBATCH --job-name=gpuboltz
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm's warning of the time limit reaches only what srun started.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gpuboltz train --backend cuda "$@"
status=$?

# 75 is "saved, not finished". The count stops a job whose limit is too short even to read the data.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
