"""Follows one scheduler's job: whose it is, and which devices it was granted."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.readings import Card, Device
from gpuledger.jobs import files
from gpuledger.jobs.apps import app_name
from gpuledger.jobs.census import Job, Presence
from gpuledger.jobs.cgroups import JobCgroup
from gpuledger.jobs.grants import mapping_files, numbering
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Grant, Record, Scheduler
from gpuledger.jobs.task import Task
from gpuledger.jobs.users import UserNames
from gpuledger.text import label

_EAGER_CYCLES = 5
"""A new job is looked at in every cycle this long, since its steps and rules are still being set up."""
_PATIENT_CYCLES = 15
"""Account and partition never change once booked, so a job with neither waits this long for a slow scheduler."""
_LOOK_EVERY = 20  # cycles
_ASK_UNLIKELY_AFTER_CYCLES = 60
"""A job that shows no sign of a GPU is asked about only once it has lasted, to spare the controller."""
_ASK_EMPTY_EVERY_SECONDS = 60
_MAX_PROCESSES, _MAX_NAMES = 16, 256
_WEAK_SOURCES = ("environment", "process")


class Inventory(NamedTuple):
    cards: Sequence[Card]
    files: DeviceFiles


class ScheduledJob:
    """Each cycle: `look`, which may start a request, and then `presence`, which waits for it."""

    def __init__(self, cgroup: JobCgroup, scheduler: Scheduler, users: UserNames) -> None:
        self.cgroup = cgroup
        self.granted: frozenset[Device] = frozenset()
        self._scheduler = scheduler
        self._users = users
        self._cycle = -1
        self._empty_cycles = 0
        self._inventory = Inventory((), {})
        self._id: str | None = None
        self._populated = self._was_populated = self._due = self._was_on_gpu = self._waiting = False
        self._on_gpu: dict[Status, set[Device]] = {}
        self._members: list[tuple[str, Status]] = []
        self._confinement: Grant | None = None
        self._tried: set[str] = set()
        self._request: Task[Record | None] | None = None
        self._record: Record | None = None
        self._answered = 0.0
        self._environment = Record()
        self._freezers: list[str] = []
        self._presence: Presence | None = None

    def look(self, inventory: Inventory, on_gpu: dict[Status, set[Device]], cycles: int) -> None:
        """`cycles` have passed since the last look."""
        cycles = 1 if self._cycle < 0 else cycles
        self._cycle += cycles
        populated = bool(on_gpu) or self.cgroup.is_populated()
        changed = (populated, on_gpu, inventory) != (self._populated, self._on_gpu, self._inventory)
        if inventory.files != self._inventory.files:
            self._confinement, self._tried = None, set()
        if self._populated and not populated:
            self._record = self._request = None  # only a new answer can say that it still runs
        self._populated, self._on_gpu, self._inventory = populated, on_gpu, inventory
        self._was_populated |= populated
        self._empty_cycles = 0 if populated else self._empty_cycles + 1
        answered = self._request is not None and self._request.done
        eager = self._cycle < _EAGER_CYCLES or self._empty_cycles == 2 or self._waiting
        self._due = changed or answered or eager or self._cycle % _LOOK_EVERY < cycles
        if not self._due:
            return
        last_chance = bool(on_gpu) or self._cycle >= _EAGER_CYCLES - 1
        self._id = self._id or self._scheduler.job_id(self.cgroup, last_chance)
        if populated and self._confinement is None:
            self._confinement = self._scheduler.confinement(self.cgroup, inventory.files, self._tried)
        if self._id and populated and self._record is None:
            self._record = self._scheduler.local_record(self._id, self.cgroup)
        if self._id is None or self._has_no_gpus():
            self._due = self._waiting = False
            return
        self._freezers = self._scheduler.freezers(self.cgroup)
        if self._presence is None or not self._presence.job.app or self._presence.source in _WEAK_SOURCES:
            self._read_members()
        self._ask(self._id)

    def is_settling(self) -> bool:
        return self._cycle < _EAGER_CYCLES or self._waiting or 0 < self._empty_cycles <= 2

    def is_steady(self) -> bool:
        """Whether it can go a few cycles without a look, if its GPU processes stay the same."""
        if self._cycle < _EAGER_CYCLES or self._request or self._waiting or self._scheduler.reuses_cgroups:
            return False
        return bool(self._on_gpu) or (self._populated and self.cgroup.is_populated())

    def is_succeeded(self, on_gpu: dict[Status, set[Device]]) -> bool:
        """Whether another job has taken over its cgroup."""
        if not (self._scheduler.reuses_cgroups and self._id):
            return False
        if on_gpu.keys() <= self._on_gpu.keys() and self._cycle % _EAGER_CYCLES and self._populated:
            return False
        return self._scheduler.job_id(self.cgroup, last_chance=False) not in (None, self._id)

    def presence(self) -> Presence | None:
        """None for a job that is over, has nothing to do with the GPUs, or whose user is not known yet."""
        if self._due and self._id:
            self._conclude(self._id)
        presence = self._presence
        if presence is None:
            return None
        suspended = any(files.read_or_empty(path, 16).startswith(("1", "FR")) for path in self._freezers)
        return presence if suspended == presence.suspended else presence._replace(suspended=suspended)

    def _has_no_gpus(self) -> bool:
        if self._on_gpu or self._was_on_gpu:
            return False
        if self._confinement:
            return not any(self._confinement.readings)
        return self._record is not None and self._record.gpus == () and self._presence is None

    def _read_members(self) -> None:
        procfs = self._scheduler.procfs
        pids = {pid: directory for directory, listed in self.cgroup.members() for pid in listed[:2]}
        statuses = ((directory, procfs.status(pid)) for pid, directory in list(pids.items())[: 4 * _MAX_PROCESSES])
        self._members = [(directory, process) for directory, process in statuses if process]
        processes = [process for directory, process in self._members if self._scheduler.is_users(directory, process)]
        for process in list(dict.fromkeys([*processes, *self._on_gpu]))[:_MAX_PROCESSES]:
            if variables := procfs.details(process, with_environment=True).environment:
                self._environment = _merged(self._environment, self._scheduler.from_environment(variables))

    def _ask(self, job_id: str) -> None:
        if self._request is not None:
            return
        if self._populated:
            # An environment that names no GPU suggests a CPU job; with none to read there is no telling.
            unlikely = self._environment.partition is not None and not self._environment.gpus
            likely = self._confinement or self._on_gpu or not unlikely or self._cycle >= _ASK_UNLIKELY_AFTER_CYCLES
            wanted = bool(likely) and self._record is None
        elif self._record is None:
            wanted = self._empty_cycles > 1  # most empty cgroups are just being made or removed
        else:
            wanted = self._record.running and time.monotonic() - self._answered > _ASK_EMPTY_EVERY_SECONDS
        if wanted:
            self._request = self._scheduler.ask(job_id, self.cgroup)

    def _conclude(self, job_id: str) -> None:
        if self._request is not None:
            answer = self._request.result()
            if answer or self._request.done:
                self._request = None
                self._record = answer or (self._record if self._populated else None)
                self._answered = time.monotonic()
        config = self._scheduler.config
        mapped = None if self._confinement else mapping_files.mapped(config.mapping_dirs, job_id, self._inventory.cards)
        # Once a job's processes have gone, a mapping file is more likely stale than true.
        allocated = self._record.running if self._record else mapped and not self._was_populated
        if not (self._populated or allocated):
            self.granted, self._presence = frozenset(), None
            self._was_on_gpu = self._waiting = False
            return
        grant = self._grant(mapped)
        used = set().union(*self._on_gpu.values())
        # Where the scheduler's numbers can be read in two ways, the job's own processes decide.
        self.granted = max(grant.readings, key=lambda devices: (len(devices & used), devices == self.granted))
        job = self._presence.job if self._presence else self._identify(job_id, mapped)
        self._waiting = job is not None and self._should_wait(job)
        if job is None or self._waiting:
            return
        if self._on_gpu and not self._was_on_gpu:
            job = job._replace(app=app_name(self._scheduler.procfs, min(self._on_gpu)))
        elif not job.app and (own := [process for _, process in self._members if process.uid == job.uid != 0]):
            job = job._replace(app=app_name(self._scheduler.procfs, max(own)))
        array_id = self._record.array_id if self._record else self._environment.array_id
        self._was_on_gpu |= bool(self._on_gpu)
        self._presence = Presence(job._replace(array_id=label(array_id)), self.granted, grant.source)
        if not (self.granted or self._was_on_gpu):
            self._presence = None  # its labels are not fixed until it holds something

    def _should_wait(self, job: Job) -> bool:
        """Once it waits, it holds out for the scheduler's word even if an environment turns up."""
        if self._presence or self._record or self._on_gpu or self._cycle >= _PATIENT_CYCLES:
            return False
        return (self._waiting or not (job.account or job.partition)) and self._scheduler.is_answering()

    def _grant(self, mapped: mapping_files.Mapped | None) -> Grant:
        if self._confinement:
            return self._confinement
        for names, source in (
            (self._record and self._record.gpus, "scheduler"),
            (mapped and mapped.names, "scheduler"),
            (self._environment.gpus, "environment"),
        ):
            if names is not None:
                numberings = self._scheduler.numberings(self.cgroup, *self._inventory)
                return Grant(numbering.readings(names, numberings, self._inventory.cards), source)
        return Grant([frozenset()], "process")

    def _identify(self, job_id: str, mapped: mapping_files.Mapped | None) -> Job | None:
        record = self._record or Record()
        processes = [*self._on_gpu, *(p for directory, p in self._members if self._scheduler.is_users(directory, p))]
        candidates = (
            self._scheduler.owner(self.cgroup),
            record.uid,
            mapped.uid if mapped else None,
            *sorted((process.uid for process in processes), key=lambda uid: uid == 0),
        )
        uid = next((uid for uid in candidates if uid is not None), None)
        if uid is None:
            return None
        source = "scheduler"
        if record.account is None or record.partition is None:
            declared = _merged(record, self._environment)
            source = "scheduler" if declared[1:3] == record[1:3] else "environment"
            record = declared
        account, partition = label(record.account or ""), label(record.partition or "")
        source = source if account or partition else ""
        return Job(label(job_id), uid, self._users.name(uid), self._scheduler.name, account, partition, source)


def _merged(first: Record, second: Record) -> Record:
    """The first word stands; GPUs add up, since each step of a job may have only some."""
    gpus = tuple(dict.fromkeys((*(first.gpus or ()), *(second.gpus or ()))))[:_MAX_NAMES]
    return first._replace(
        account=second.account if first.account is None else first.account,
        partition=second.partition if first.partition is None else first.partition,
        array_id=first.array_id or second.array_id,
        gpus=gpus or None,
    )
