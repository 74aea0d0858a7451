"""What the rest of the daemon knows of the jobs."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.devices.blind_spots import DEVICE_BLIND_SPOTS
from gpuledger.devices.records import DeviceKey

JobKey = tuple[str, int]
"""A job's id and its user's uid."""


class Job(NamedTuple):
    id: str
    uid: int
    user: str
    scheduler: str = "none"
    account: str = ""
    partition: str = ""
    account_source: str = ""
    """`scheduler`, or `environment` where the user could have chosen the account and partition."""
    app: str = ""
    array_id: str = ""


class RunningJob(NamedTuple):
    """A job that is on the node now."""

    job: Job
    granted: frozenset[DeviceKey] = frozenset()
    source: str = "process"
    suspended: bool = False


class HostUsage(NamedTuple):
    """A job's use of the host. Times are microseconds, and None is "not measured"."""

    cpu: int | None = None
    oom_kills: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    cpu_pressure: int | None = None
    """The time in which some of its tasks waited for a core. The next two are for memory and for storage."""
    memory_pressure: int | None = None
    io_pressure: int | None = None
    blocked: int | None = None
    """Where the kernel keeps no pressure: an estimate of the time in which a process was in uninterruptible sleep."""
    cores: float | None = None
    memory_bytes: int | None = None
    """Without the page cache."""
    memory_peak_bytes: int | None = None
    memory_limit_bytes: int | None = None

    def filled_from(self, other: "HostUsage") -> "HostUsage":
        return HostUsage._make(theirs if own is None else own for own, theirs in zip(self, other, strict=True))

    def after(self, earlier: "HostUsage") -> "HostUsage":
        """Itself, with what only the earlier reading knew, and with the higher peak and count of kills."""
        both = self.filled_from(earlier)
        higher = (name for name in ("memory_peak_bytes", "oom_kills") if getattr(earlier, name))
        return both._replace(**{name: max(getattr(both, name), getattr(earlier, name)) for name in higher})


HOST_COUNTERS = HostUsage._fields[:8]
Hosts = Mapping[JobKey, HostUsage]


class JobSample(NamedTuple):
    """All jobs on the node at one moment."""

    jobs: dict[JobKey, RunningJob]
    owners: dict[int, JobKey | None]
    """Each GPU process's job: None for a display server or driver daemon, absent if unknown."""
    unnamed: frozenset[DeviceKey] = frozenset()
    """Held by a job that cannot be booked yet, as while its user or the user's name is not known."""
    blind_spots: tuple[str, ...] = ()
    """What the daemon cannot see on this node, as keys of BLIND_SPOTS."""
    settling: bool = False
    """A job is starting or ending, so the next sample should come soon."""


BLIND_SPOTS = {
    "device-filter": "cannot read the jobs' device filters without CAP_SYS_ADMIN and CAP_NET_ADMIN; "
    "the next source of grants is used",
    "device-probe": "cannot probe the jobs' cgroups without CAP_DAC_OVERRIDE; the next source of grants is used",
    "scheduler": "the scheduler's controller does not answer; accounts and partitions come from the jobs' "
    "environments meanwhile",
    "environment": "cannot read other users' environments without CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
    "pid-namespace": "cannot find every process that is on a GPU, so its work may be charged to nobody; "
    "run gpuledger in the host pid namespace, and not behind hidepid",
    **DEVICE_BLIND_SPOTS,
}
