"""What can be learnt of one scheduler's job: from the kernel, the scheduler, a prolog and its own processes."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuledger.common.text import identifier, label
from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.cgroups import JobCgroup
from gpuledger.jobs.grants import mapping_files, numbering
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.records import Job
from gpuledger.jobs.schedulers.base import Grant, Scheduler, SchedulerRecord
from gpuledger.jobs.users import UserNames

_MAX_PROCESSES, _MAX_NAMES = 16, 256
_SETTLED_AFTER_SECONDS = 10
"""A process that has kept its name this long has passed its launchers, and its environment is read a last time."""


class Inventory(NamedTuple):
    cards: Sequence[Card]
    files: DeviceFiles


class JobEvidence:
    """The sources are in the order of trust."""

    def __init__(self, cgroup: JobCgroup, scheduler: Scheduler) -> None:
        self._cgroup, self._scheduler = cgroup, scheduler
        self.inventory = Inventory((), {})
        self.confinement: Grant | None = None
        self.record: SchedulerRecord | None = None
        self.mapped: mapping_files.Mapped | None = None
        self.environment = SchedulerRecord()
        self.members: list[tuple[str, Status]] = []
        self.request: BackgroundCall[SchedulerRecord | None] | None = None
        self.answered_at = 0.0
        self._tried: set[str] = set()
        self._first_read: dict[Status, float] = {}
        self._settled: set[Status] = set()

    def use_inventory(self, inventory: Inventory) -> None:
        if inventory.files != self.inventory.files:
            self.confinement, self._tried = None, set()
        self.inventory = inventory

    def read_node(self, job_id: str | None) -> None:
        if self.confinement is None:
            self.confinement = self._scheduler.confinement(self._cgroup, self.inventory.files, self._tried)
        if job_id and self.record is None:
            self.record = self._scheduler.local_record(job_id, self._cgroup)

    def read_processes(self, on_gpu: Iterable[Status]) -> None:
        procfs = self._scheduler.procfs
        inner, most = tuple(f"{home}/" for home in self._cgroup.homes), self._scheduler.processes_to_read
        own = ((directory, listed) for directory, listed in self._cgroup.members() if not directory.startswith(inner))
        pids = {pid: directory for directory, listed in own for pid in listed[:most]}
        statuses = ((directory, procfs.status(pid)) for pid, directory in list(pids.items())[: 4 * _MAX_PROCESSES])
        self.members = [(directory, process) for directory, process in statuses if process]
        chosen, now = list(dict.fromkeys([*self._users_processes(), *on_gpu]))[:_MAX_PROCESSES], time.monotonic()
        self._first_read = {process: self._first_read.get(process, now) for process in chosen}
        self._settled.intersection_update(chosen)
        for process in (process for process in chosen if process not in self._settled):
            if variables := procfs.details(process, with_environment=True).environment:
                if now - self._first_read[process] >= _SETTLED_AFTER_SECONDS:
                    self._settled.add(process)
                self.environment = _merged(self.environment, self._scheduler.from_environment(variables))

    def read_mapping_files(self, job_id: str) -> None:
        directories = self._scheduler.config.mapping_dirs
        self.mapped = None if self.confinement else mapping_files.mapped(directories, job_id, self.inventory.cards)

    def ask_scheduler(self, job_id: str) -> None:
        self.request = self.request or self._scheduler.ask(job_id, self._cgroup)

    def take_answer(self, keep_old_record: bool) -> None:
        """Waits for a request that is under way, as long as its patience allows."""
        if self.request is not None and ((answer := self.request.result()) or self.request.done):
            self.request, self.answered_at = None, time.monotonic()
            self.record = answer or (self.record if keep_old_record else None)

    def forget_record(self) -> None:
        self.record = self.request = None

    def is_another_run_than(self, earlier: "JobEvidence") -> bool:
        """Of the same job ID. A job's own variables count only where the scheduler has said nothing."""
        if self.confinement and earlier.confinement and self.confinement != earlier.confinement:
            return True
        new, old = (self.record, earlier.record) if earlier.record else (self.environment, earlier.environment)
        return new is not None and any(
            None not in pair and pair[0] != pair[1]
            for pair in (
                (new.uid, old.uid),
                (new.account, old.account),
                (new.partition, old.partition),
                (new.restarts, old.restarts),
            )
        )

    def grant(self, within: frozenset[DeviceKey] = frozenset()) -> Grant:
        """`within` is what the job around its scheduler holds, where there is one and that is known."""
        grant = self._grant(within)
        if not within:
            return grant
        readings = [devices & within for devices in grant.readings if devices & within]
        return grant._replace(readings=readings or [frozenset()])

    def _grant(self, within: frozenset[DeviceKey]) -> Grant:
        if self.confinement:
            return self.confinement
        for names, source in (
            (self.record and self.record.gpus, "scheduler"),
            (self.mapped and self.mapped.names, "scheduler"),
            (self.environment.gpus, "environment"),
        ):
            if names is not None:
                numberings = self._scheduler.numberings(self._cgroup, *self.inventory)
                if within:  # a scheduler in a container sees only the container's GPUs
                    numberings = [*(numbering.among(each, within) for each in numberings), *numberings]
                firm = [name for name in names if not name.startswith(numbering.RUNTIME_NUMBER)]
                readings = numbering.readings(firm or names, numberings, self.inventory.cards)
                if firm or not names or any(readings):  # Slurm sets ROCR_VISIBLE_DEVICES on other makers' nodes too
                    return Grant(readings, source, may_be_renumbered=bool(names) and not firm)
        return Grant([frozenset()], "process")

    def identify(self, job_id: str, on_gpu: Iterable[Status], users: UserNames) -> Job | None:
        """None while nothing names its user."""
        record = self.record or SchedulerRecord()
        candidates = (
            self._scheduler.owner(self._cgroup),
            record.uid,
            self.mapped.uid if self.mapped else None,
            *sorted((process.uid for process in (*on_gpu, *self._users_processes())), key=lambda uid: uid == 0),
        )
        uid = next((uid for uid in candidates if uid is not None), None)
        if uid is None:
            return None
        declared = _merged(record, self.environment)
        is_confirmed = (declared.account, declared.partition) == (record.account, record.partition)
        as_label = identifier if is_confirmed else label  # a variable's value is only its user's text
        account, partition = as_label(declared.account or ""), as_label(declared.partition or "")
        source = ("scheduler" if is_confirmed else "environment") if account or partition else ""
        return Job(identifier(job_id), uid, users.name(uid), self._scheduler.name, account, partition, source)

    def _users_processes(self) -> list[Status]:
        return [process for directory, process in self.members if self._scheduler.is_users(directory, process)]


def _merged(first: SchedulerRecord, second: SchedulerRecord) -> SchedulerRecord:
    """The first word stands; GPUs add up, since each step of a job may have only some."""
    gpus = tuple(dict.fromkeys((*(first.gpus or ()), *(second.gpus or ()))))[:_MAX_NAMES]
    return first._replace(
        account=second.account if first.account is None else first.account,
        partition=second.partition if first.partition is None else first.partition,
        array_id=first.array_id or second.array_id,
        gpus=gpus or None,
    )
