"""HTCondor. Its cgroups are named after slots, and each job's ads lie in its own scratch directory."""

import os
import re
import stat

from gpuledger.jobs import files
from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Grant, Scheduler, SchedulerRecord, names_in, visible_in

_SLOT = r".*?(?P<slot>slot\d[\w@.-]*?)(?:\.slice|\.scope)?"
_BASE_CGROUP = r"(?!.*slot\d).+"
_MAX_STUCK = 4


class HTCondor(Scheduler):
    name = "htcondor"
    daemons = "condor_starter"
    layouts = (
        CgroupLayout.of(name, r"htcondor(\.slice)?|condor\.service", _SLOT),
        CgroupLayout.of(name, r"condor\.service", _BASE_CGROUP, _SLOT),
    )
    counts_by_minor = False
    reuses_cgroups = True
    _reads: tuple[BackgroundCall[str], ...] = ()

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        if "id" in cgroup.fields:
            return cgroup.fields["id"]
        oldest = filter(None, (self.procfs.status(min(pids)) for _, pids in cgroup.members()))
        first = next((process for process in oldest if self.is_users("", process)), None)
        if first is None:
            return None
        return self._id_of(first) or (
            f"{cgroup.fields['slot']}-{self.procfs.details(first).started}" if last_chance else None
        )

    def id_below(self, daemon: Status, top: Status) -> str | None:
        return self._id_of(top)

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        """The starter denies a job each card that it was not assigned. A job that has them all gets no filter."""
        return self._device_filter(next(iter(cgroup.directories), ""), table, denies_all_others=True)

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        machine = self._ad(variables.get("_CONDOR_MACHINE_AD", ""))
        gpus = names_in(machine.get("assignedgpus") or variables.get("_CONDOR_AssignedGPUs", "")) or visible_in(
            variables
        )
        return SchedulerRecord(account=self._ad(variables.get("_CONDOR_JOB_AD", "")).get("acctgroup"), gpus=gpus)

    def _id_of(self, process: Status) -> str | None:
        ad = self._ad(self.variable(process, "_CONDOR_JOB_AD", ".*", longest=4096) or "")
        job_id = f"{ad.get('clusterid')}.{ad.get('procid')}"
        return job_id if re.fullmatch(r"[0-9]{1,12}\.[0-9]{1,12}", job_id) else None

    def _ad(self, path: str) -> dict[str, str]:
        self._reads = tuple(read for read in self._reads if not read.done)
        if not re.fullmatch(r"/.*/\.(job|machine)\.ad", path) or len(self._reads) >= _MAX_STUCK:
            return {}
        self._reads += (BackgroundCall(lambda: _read_plain_file(self.host(path)), patience=0.5),)
        pairs = re.findall(r"^(\w+) *= *(.*)$", self._reads[-1].result() or "", re.M)
        return {name.lower(): value.strip().strip('"') for name, value in pairs}


def _read_plain_file(path: str) -> str:
    """The user chooses the path, so a link, pipe or device is never opened."""
    try:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (OSError, ValueError):
        return ""
    try:
        return files.read_or_empty(f"/dev/fd/{handle}", 1 << 18) if stat.S_ISREG(os.fstat(handle).st_mode) else ""
    finally:
        os.close(handle)
