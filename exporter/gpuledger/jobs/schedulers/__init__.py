"""One module per scheduler, behind `base.Scheduler`."""

from gpuledger.jobs.schedulers.base import Scheduler
from gpuledger.jobs.schedulers.flux import Flux
from gpuledger.jobs.schedulers.grid_engine import GridEngine
from gpuledger.jobs.schedulers.htcondor import HTCondor
from gpuledger.jobs.schedulers.kubernetes import Kubernetes
from gpuledger.jobs.schedulers.lsf import Lsf
from gpuledger.jobs.schedulers.pbs import Pbs
from gpuledger.jobs.schedulers.slurm import Slurm
from gpuledger.jobs.schedulers.torque import Torque

SCHEDULERS: tuple[type[Scheduler], ...] = (Slurm, Torque, Pbs, Lsf, GridEngine, HTCondor, Flux, Kubernetes)
