"""Flux. An instance that runs inside another scheduler's job is part of that job."""

from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Grant, Scheduler, SchedulerRecord, names_in, visible_in

_MANAGER = r"user@\d{1,3}\.service"
_UNIT = r"(?:imp-)?shell-\d+-(?P<id>f[1-9A-Za-z]+)\.service"


class Flux(Scheduler):
    name = "flux"
    daemons = r"flux-imp|flux-broker.*"
    layouts = (  # any container with systemd may have such a manager
        CgroupLayout.of(name, _MANAGER, _UNIT, may_be_inner=False),
        CgroupLayout.of(name, _MANAGER, r"app\.slice", _UNIT, may_be_inner=False),
    )
    counts_by_minor = False
    processes_to_read = 6  # the IMP, the job's shell, and then the tasks, which alone have the job's variables

    def id_below(self, daemon: Status, top: Status) -> str | None:
        """The job's shell has no id in its environment; its tasks do."""
        tasks = filter(None, map(self.procfs.status, self.procfs.children(top.pid)[:4]))
        ids = (self.variable(process, "FLUX_JOB_ID", r"[ƒf]?\w+") for process in (*tasks, top))
        return next((job_id.replace("ƒ", "f") for job_id in ids if job_id), None)

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        return self._device_filter(next(iter(cgroup.directories), ""), table)

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        visible = variables.get("CUDA_VISIBLE_DEVICES", "-1")
        return SchedulerRecord(gpus=visible_in(variables) if visible == "-1" else names_in(visible))
