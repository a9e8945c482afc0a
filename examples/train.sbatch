#!/bin/bash
# Trains under Slurm, across as many time limits as it takes. The arguments are `seedbed train`'s:
#
#     sbatch train.sbatch resnet50_imagenet --data /data/imagenet --out /runs/r50
#
#SBATCH --nodes=4 --ntasks-per-node=1 --gpus-per-node=8
# Whole nodes, since Slurm would otherwise give each task one core for all its input.
#SBATCH --exclusive --mem=0
# Five minutes before the limit, SIGUSR1 makes the run save and exit with 75.
#SBATCH --time=04:00:00 --signal=USR1@300 --requeue --open-mode=append

# A task that exits with 75 must not get the others killed, or srun would return another code.
# If one fails instead, those that have not followed it within two minutes are ended.
srun --kill-on-bad-exit=0 --wait=120 --cpu-bind=none seedbed train "$@"
code=$?
if [ "$code" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
