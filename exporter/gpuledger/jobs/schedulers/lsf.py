"""IBM Spectrum LSF."""

from gpuledger.jobs.cgroups import CgroupLayout
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Scheduler, SchedulerRecord, names_in, visible_in


class Lsf(Scheduler):
    name = "lsf"
    daemons = "sbatchd"
    layouts = (CgroupLayout.of(name, "lsf", ".+", r"job\.(?P<id>\d+(?:\[\d+\])?)(?:\.\d+)*"),)

    def id_below(self, daemon: Status, top: Status) -> str | None:
        job, index = self.variable(top, "LSB_JOBID", r"\d+"), self.variable(top, "LSB_JOBINDEX", r"[1-9]\d*")
        return f"{job}[{index}]" if job and index else job

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        gpus = names_in(variables.get("CUDA_VISIBLE_DEVICES_ORIG", "")) or visible_in(variables)
        return SchedulerRecord(None, variables.get("LSB_PROJECT_NAME"), variables.get("LSB_QUEUE"), gpus=gpus)
