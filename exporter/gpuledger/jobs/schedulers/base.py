"""What the job collector asks of a scheduler. Each method's default is "no answer"."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.devices.render_nodes import ROCR_VARIABLE
from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.grants import device_filter, numbering
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs, Status
from gpuledger.settings.config import Config


class SchedulerRecord(NamedTuple):
    """What one source says of a job. None is "does not say"."""

    uid: int | None = None
    account: str | None = None
    partition: str | None = None
    array_id: str = ""
    gpus: tuple[str, ...] | None = None
    """In the scheduler's own names."""
    running: bool = True
    job_id: str = ""
    restarts: str | None = None


class Grant(NamedTuple):
    readings: numbering.Readings
    source: str
    may_be_renumbered: bool = False
    """Its numbers restart at 0 if the job is confined, which shows once the job works on another GPU."""


class Scheduler:
    name: str
    layouts: tuple[CgroupLayout, ...] = ()
    daemons = ""
    """A pattern for the name of the process that starts a job, by which it is found where it has no cgroup."""
    counts_by_minor = True
    """Whether its GPU numbers are more likely minors than the driver's indices."""
    reuses_cgroups = False
    processes_to_read = 2
    """Of each of a job's directories, to get past its launchers."""

    def __init__(self, procfs: Procfs, config: Config, blind_spots: set[str]) -> None:
        self.procfs = procfs
        self.config = config
        self.blind_spots = blind_spots

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        """None while it is too early to tell, unless this is the last chance."""
        return cgroup.fields["id"]

    def alias(self, cgroup: JobCgroup) -> str | None:
        """Another name of the job, by which the scheduler can be asked for its id."""
        return None

    def id_below(self, daemon: Status, top: Status) -> str | None:
        """The id of the job that begins at `top`, a child of one of `daemons`."""
        return None

    def owner(self, cgroup: JobCgroup) -> int | None:
        """The user, as far as the cgroup alone proves it."""
        return None

    def is_users(self, directory: str, process: Status) -> bool:
        """Whether a process is the job's own work, and not the scheduler's."""
        # The daemon's copy is in the cgroup before it changes its user, and Flux's IMP stays there.
        return not (process.uid < FIRST_PERSONAL_UID and re.fullmatch(self.daemons, process.name))

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        """What the kernel lets the job open. `tried` remembers, for this job, what is done only once."""
        return None

    def local_record(self, job_id: str, cgroup: JobCgroup) -> SchedulerRecord | None:
        """The scheduler's own record, where it keeps one on the node."""
        return None

    def ask(self, job_id: str, cgroup: JobCgroup) -> BackgroundCall[SchedulerRecord | None] | None:
        """Start fetching the scheduler's own record; None if it cannot be asked now."""
        return None

    def is_answering(self) -> bool:
        """Whether a request was under way at the last `ask`, and is likely to be answered."""
        return False

    def has_requests_to_spare(self) -> bool:
        """Whether it may be asked about a job that probably has no GPU."""
        return False

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        return SchedulerRecord()

    def numberings(self, cgroup: JobCgroup, cards: Sequence[Card], table: DeviceFiles) -> list[dict[int, DeviceKey]]:
        """What the scheduler's GPU numbers may mean, the likeliest first."""
        both = [numbering.by_minor(cards), numbering.by_index(cards)]
        return both if self.counts_by_minor else both[::-1]

    def freezers(self, cgroup: JobCgroup) -> list[str]:
        """Files that read `1` or `FROZEN` while the job is suspended."""
        freezer = cgroup.directory_in("freezer")
        return [f"{freezer}/freezer.state"] if freezer else [f"{d}/cgroup.freeze" for d in cgroup.directories][:1]

    def host(self, path: str) -> str:
        return os.path.join(self.config.host_root, path.lstrip("/"))

    def variable(self, process: Status, name: str, pattern: str, longest: int = 512) -> str | None:
        value = (self.procfs.details(process, with_environment=True).environment or {}).get(name, "")
        return value if 0 < len(value) <= longest and re.fullmatch(pattern, value, re.ASCII) else None

    def _device_filter(self, directory: str, table: DeviceFiles, denies_all_others: bool = False) -> Grant | None:
        try:
            devices = device_filter.granted(directory, table, denies_all_others)
        except PermissionError:
            self.blind_spots.add("device-filter")
            return None
        return None if devices is None else Grant([devices], "device-filter")


def uuids_in(variables: dict[str, str]) -> tuple[str, ...] | None:
    """The numbers in CUDA_VISIBLE_DEVICES may restart at 0 in every job, but its UUIDs mean the same everywhere."""
    return tuple(re.findall(r"(?:GPU|MIG)-[^,]+", variables.get("CUDA_VISIBLE_DEVICES", ""))) or None


def visible_in(variables: dict[str, str]) -> tuple[str, ...] | None:
    """What the GPU runtimes' own variables name."""
    names = re.findall(r"GPU-[0-9a-f]+|(?<![\w-])[0-9]+", variables.get(ROCR_VARIABLE, "")[:65536])
    return uuids_in(variables) or tuple(numbering.RUNTIME_NUMBER * name.isdecimal() + name for name in names) or None


def names_in(listing: str) -> tuple[str, ...] | None:
    """UUIDs and numbers, from a list such as `gpu0 gpu2` or `CUDA1, CUDA2`."""
    words = re.findall(r"[^\s,]+", listing[:65536])
    return tuple(w if w.startswith(("GPU-", "MIG-")) else re.sub(r"^[A-Za-z_/]+", "", w) for w in words) or None
