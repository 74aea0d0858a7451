"""PBS Professional and OpenPBS."""

import glob
import re

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.grants import device_filter
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Grant, Scheduler, SchedulerRecord, visible_in

JOB_ID = r"(?P<id>\d+(?:\[\d+\]|-\d+)?(?:\.[\w.-]+)?)(?<!\.orphan)"


class Pbs(Scheduler):
    name = "pbs"
    daemons = "pbs_mom"
    layouts = (
        CgroupLayout.of(name, r"\w*pbs\w*\.service", "jobid|jobs", JOB_ID),
        CgroupLayout.of(name, "pbspro", JOB_ID),
        CgroupLayout.of(name, r"pbspro\.slice", r"pbspro-(?P<id>\d.*)\.slice"),
    )

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        return re.sub(r"\\x([0-7][0-9a-f])", lambda escape: chr(int(escape[1], 16)), cgroup.fields["id"])

    def id_below(self, daemon: Status, top: Status) -> str | None:
        return self.variable(top, "PBS_JOBID", JOB_ID)

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        directory = cgroup.directory_in("devices")
        devices = device_filter.listed(files.read_or_empty(f"{directory}/devices.list"), table) if directory else None
        return None if devices is None else Grant([devices], "device-filter")

    def local_record(self, job_id: str, cgroup: JobCgroup) -> SchedulerRecord | None:
        settings = dict(re.findall(r"^(PBS_\w+)=(\S+)", files.read_or_empty(self.host("/etc/pbs.conf")), re.M))
        aux = self.host(settings.get("PBS_MOM_HOME") or settings.get("PBS_HOME") or "/var/spool/pbs") + "/aux/"
        # On cgroup v2 the directory has the job's number without the server's name.
        for path in glob.glob(glob.escape(aux + job_id.partition(".")[0]) + ".*env"):
            if match := re.search(r"^CUDA_VISIBLE_DEVICES=(.*)", files.read_or_empty(path), re.M):
                return SchedulerRecord(gpus=tuple(re.findall(r"[\w/-]+", match[1])))
        return None

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        return SchedulerRecord(
            None, variables.get("PBS_ACCOUNT"), variables.get("PBS_QUEUE"), gpus=visible_in(variables)
        )
