"""Kubernetes. A job is a pod, named `namespace/pod`; its namespace is its account."""

import json
import re
from contextlib import suppress

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Scheduler, SchedulerRecord

_POD = r"(?:.*-)?pod(?P<pod>[0-9a-f][0-9a-f_-]{7,40})(?:\.slice)?"
_TOP, _CLASS = r"(kubelet-)?kubepods(\.slice)?", r"(.*-)?(burstable|besteffort)(\.slice)?"
_RUNTIME = re.compile(r"runc:\[.*|crun|conmon")
"""These are root's in any pod, before or beside its own processes."""
_GPUS = ("nvidia.com/", "amd.com/")
CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


class Kubernetes(Scheduler):
    name = "kubernetes"
    layouts = (
        CgroupLayout.of(name, _TOP, _POD, may_host=True, may_be_inner=False),
        CgroupLayout.of(name, _TOP, _CLASS, _POD, may_host=True, may_be_inner=False),
    )

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        for entry in files.subdirectories(self.host("/var/log/pods")):
            *names, uid = entry.name.split("_")
            if uid == _uid(cgroup) and len(names) == 2:
                return "/".join(names)
        return _uid(cgroup) if last_chance else None

    def is_users(self, directory: str, process: Status) -> bool:
        return process.name != "pause" and not (process.uid == 0 and _RUNTIME.fullmatch(process.name))

    def local_record(self, job_id: str, cgroup: JobCgroup) -> SchedulerRecord | None:
        namespace = job_id.rpartition("/")[0]
        gpus = None
        with suppress(ValueError, LookupError, TypeError):
            entries = json.loads(files.read_or_empty(self.host(CHECKPOINT), 1 << 24))["Data"]["PodDeviceEntries"]
            own = (e for e in entries or () if e["PodUID"] == _uid(cgroup) and e["ResourceName"].startswith(_GPUS))
            gpus = tuple(name.partition("::")[0] for entry in own for name in _device_ids(entry["DeviceIDs"]))
        return SchedulerRecord(account=namespace, partition="", gpus=gpus)


def _uid(cgroup: JobCgroup) -> str:
    return cgroup.fields["pod"].replace("_", "-")


def _device_ids(listed: list[str] | dict[str, list[str]]) -> list[str]:
    """Newer kubelets group them by NUMA node."""
    return listed if isinstance(listed, list) else [name for names in listed.values() for name in names]
