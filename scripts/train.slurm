#!/bin/bash
# Train on several nodes:  sbatch scripts/train.slurm pangu-6h /data/era5.zarr --out /runs/pangu
# The folder must be on a file system that all nodes share. Submit the same line again to go on.
#SBATCH --job-name=weatherzoo
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
set -euo pipefail

# Time to finish the step and save; torchrun allows only 30 s by default. It reads this from
# torch 2.12 on. With 2.11, a step that takes longer is lost, and the last periodic save resumes.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes="$SLURM_NNODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:29500" \
    -m weatherzoo train "$@" --device cuda --precision bfloat16 --resume
