#!/bin/bash
# Trains one run for each learning rate, on a GPU each, through pre-emptions and time limits.
# The first argument is the folder of the runs, and the rest are those of `gpuboltz train`:
#
#   sbatch slurm/sweep.sbatch runs/rates --config genomes.toml
#   gpuboltz info runs/rates/*
#
#SBATCH --job-name=gpuboltz-sweep
#SBATCH --array=0-2
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append

rates=(0.03 0.1 0.3) # one for each index of --array
rate=${rates[SLURM_ARRAY_TASK_ID]:?the array has more indices than there are rates}
out=${1:?name the folder of the runs}/lr-$rate
shift

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gpuboltz train --backend cuda "$@" --lr "$rate" --out "$out"
status=$?

# 75 is "saved, not finished". In the last task, $SLURM_JOB_ID would requeue the whole array.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
