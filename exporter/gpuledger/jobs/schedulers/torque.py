"""Torque."""

import os
import re

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Scheduler, SchedulerRecord
from gpuledger.jobs.schedulers.pbs import JOB_ID


class Torque(Scheduler):
    name = "torque"
    daemons = "pbs_mom"
    layouts = (CgroupLayout.of(name, "torque", JOB_ID),)
    counts_by_minor = False

    def id_below(self, daemon: Status, top: Status) -> str | None:
        return self.variable(top, "PBS_VERSION", "TORQUE.*") and self.variable(top, "PBS_JOBID", JOB_ID)

    def local_record(self, job_id: str, cgroup: JobCgroup) -> SchedulerRecord | None:
        listing = files.read_or_empty(self.host(f"/var/spool/torque/aux/{job_id}gpu"), 1 << 20)
        rows = re.findall(r"^([^.\s]+?)(?:\.\S*)?-gpu/?(\d+)\s*$", listing, re.M)  # of all the job's hosts
        here = os.uname().nodename.partition(".")[0]
        alone = len({host for host, _ in rows}) == 1
        return SchedulerRecord(gpus=tuple(number for host, number in rows if alone or host == here)) if rows else None

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        return SchedulerRecord(None, variables.get("PBS_ACCOUNT"), variables.get("PBS_QUEUE"))
