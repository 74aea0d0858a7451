"""One module per scheduler, behind `base.Scheduler`."""

from gpuledger.jobs.schedulers.base import Scheduler
from gpuledger.jobs.schedulers.slurm import Slurm

SCHEDULERS: tuple[type[Scheduler], ...] = (Slurm,)
