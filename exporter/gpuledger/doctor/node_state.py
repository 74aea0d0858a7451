"""Reads the GPUs and jobs once, in a child process, since either can hang or crash."""

from typing import NamedTuple

from gpuledger.daemon.settings import Settings
from gpuledger.devices import probe
from gpuledger.devices.records import DeviceKey, DeviceSample
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.records import JobSample
from gpuledger.ledger import state_dir

_ROUNDS = 6
"""Some conclusions are drawn only after a few cycles."""


class NodeState(NamedTuple):
    survey: DeviceSample
    census: JobSample | None
    job_directories: dict[str, list[str]]
    """The cgroups of each scheduler's jobs, with or without GPUs."""
    pids: set[int]
    """Of those jobs, and of the GPUs."""


def read_node(settings: Settings) -> NodeState:
    if state_dir.is_released(settings.state_dir):
        devices = DeviceSample(error="the driver is released")
    else:
        devices = probe.sample(settings.procfs, unprivileged=True, sysfs=settings.sysfs)
    return probe.in_child(lambda: _read_jobs(settings, devices)) or NodeState(devices, None, {}, set())


def _read_jobs(settings: Settings, devices: DeviceSample) -> NodeState:
    collector = JobCollector(settings.procfs, settings.cgroupfs, settings.config)
    on_gpu: dict[int, set[DeviceKey]] = {}
    for reading in devices.readings:
        for mig, activity in reading.activity.items():
            for process in activity.processes or ():
                on_gpu.setdefault(process.pid, set()).add((reading.card.uuid, mig))
    for _ in range(_ROUNDS):
        jobs = collector.take([reading.card for reading in devices.readings], on_gpu)
    directories: dict[str, list[str]] = {}
    pids = set(on_gpu)
    for cgroup in collector.cgroups:
        directories.setdefault(cgroup.scheduler, []).extend(cgroup.directories)
        pids.update(pid for _, members in cgroup.members() for pid in members[:4])
    return NodeState(devices, jobs, directories, pids)
