"""What the census asks of a scheduler. Each method's default is "no answer"."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.config import Config
from gpuledger.devices.readings import Card, Device
from gpuledger.jobs.cgroups import JobCgroup, Layout
from gpuledger.jobs.grants import numbering
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Procfs, Status
from gpuledger.jobs.task import Task


class Record(NamedTuple):
    """What one source says of a job. None is "does not say"."""

    uid: int | None = None
    account: str | None = None
    partition: str | None = None
    array_id: str = ""
    gpus: tuple[str, ...] | None = None
    """In the scheduler's own names."""
    running: bool = True


class Grant(NamedTuple):
    readings: numbering.Readings
    source: str


class Scheduler:
    name: str
    layouts: tuple[Layout, ...] = ()

    def __init__(self, procfs: Procfs, config: Config, blind_spots: set[str]) -> None:
        self.procfs = procfs
        self.config = config
        self.blind_spots = blind_spots

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        """None while it is too early to tell, unless this is the last chance."""
        return cgroup.fields["id"]

    def owner(self, cgroup: JobCgroup) -> int | None:
        """The user, as far as the cgroup alone proves it."""
        return None

    def is_payload(self, directory: str, process: Status) -> bool:
        """Whether a process of root's is the job's own work, and not the scheduler's."""
        return True

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        """What the kernel lets the job open. `tried` remembers, for this job, what is done only once."""
        return None

    def ask(self, job_id: str, cgroup: JobCgroup) -> Task[Record | None] | None:
        """Start fetching the scheduler's own record; None if it cannot be asked now."""
        return None

    def from_environment(self, variables: dict[str, str]) -> Record:
        return Record()

    def numberings(self, cgroup: JobCgroup, cards: Sequence[Card], table: DeviceFiles) -> list[dict[int, Device]]:
        """What the scheduler's GPU numbers may mean, the likeliest first."""
        return [numbering.by_minor(cards), numbering.by_index(cards)]

    def freezers(self, cgroup: JobCgroup) -> list[str]:
        """Files that read `1` or `FROZEN` while the job is suspended."""
        freezer = cgroup.directory_in("freezer")
        return [f"{freezer}/freezer.state"] if freezer else [f"{d}/cgroup.freeze" for d in cgroup.directories][:1]
