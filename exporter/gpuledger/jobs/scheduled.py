"""The life of one scheduler's job on this node, as explicit states."""

import time
from enum import Enum, auto

from gpuledger.common.text import identifier
from gpuledger.devices.records import DeviceKey
from gpuledger.jobs import files
from gpuledger.jobs.apps import app_name
from gpuledger.jobs.cgroups import JobCgroup
from gpuledger.jobs.evidence import Inventory, JobEvidence
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Status
from gpuledger.jobs.records import Job, RunningJob
from gpuledger.jobs.schedulers.base import Scheduler
from gpuledger.jobs.users import UserNames

_EAGER_CYCLES = 5
"""A new job is looked at in every cycle this long, since its steps and rules are still being set up."""
_STIRRED_CYCLES = 3
_PATIENT_CYCLES = 15
"""Account and partition never change once booked, so a job with neither waits this long for a slow scheduler."""
_LOOK_EVERY, _LOOK_AT_SETTLED_EVERY = 20, 60  # cycles
_ASK_UNLIKELY_AFTER_CYCLES = 60
"""A job that shows no sign of a GPU is asked about once it has lasted, or sooner if the controller can be spared."""
_ASK_EMPTY_EVERY_SECONDS = 60
_WEAK_SOURCES = ("environment", "process")


class JobState(Enum):
    """A job goes down this list, skipping what does not apply. It is booked only in HOLDING and WORKING."""

    NEW = auto()
    """Its cgroup exists, but it has no ID yet, or no sign that it runs."""
    NO_GPUS = auto()
    """It runs, and as far as is known it has no GPU."""
    USER_UNKNOWN = auto()
    AWAITING_SCHEDULER = auto()
    """Its user is known, and the answer that has its account is on the way."""
    AWAITING_NAME = auto()
    """The directory service has yet to name its user."""
    HOLDING = auto()
    """It was granted GPUs. From here on its user, account and partition are fixed."""
    WORKING = auto()
    """It has had a process on a GPU, which has given it its application's name."""
    ENDED = auto()
    """Its cgroup is left over. A new process in it, or the scheduler's word, starts it afresh."""


_AWAITING = (JobState.AWAITING_SCHEDULER, JobState.AWAITING_NAME)


class _Occupancy(Enum):
    """Of its cgroup. An allocation can run with no process, so this does not settle the job's state."""

    NEVER_FILLED = auto()
    FILLED = auto()
    EMPTIED = auto()


class ScheduledJob:
    """In each cycle `look` gathers evidence, and `presence` then draws the state from it.

    They are two calls so that all jobs' requests to the scheduler are under way before any is waited for.
    """

    def __init__(self, cgroup: JobCgroup, scheduler: Scheduler, users: UserNames) -> None:
        self.cgroup = cgroup
        self.state = JobState.NEW
        self.granted: frozenset[DeviceKey] = frozenset()
        self._scheduler, self._users = scheduler, users
        self._evidence = JobEvidence(cgroup, scheduler)
        self._id: str | None = None
        self._occupancy = _Occupancy.NEVER_FILLED
        self._on_gpu: dict[Status, set[DeviceKey]] = {}
        self._ever_used: frozenset[DeviceKey] = frozenset()
        self._cycle, self._empty_cycles = -1, 0
        self._filled_in = 0
        self._eager_looks = _EAGER_CYCLES
        self._is_alone = self._is_stirred = False
        self._members: set[int] = set()
        self._gathered_in: int | None = None
        self._freezers: list[str] = []
        self._booked: RunningJob | None = None

    def look(
        self, inventory: Inventory, on_gpu: dict[Status, set[DeviceKey]], cycles: int, alone: bool = False
    ) -> None:
        """`cycles` have passed since the last look. It is `alone` if the node has no other job."""
        cycles = 1 if self._cycle < 0 else cycles
        self._cycle += cycles
        evidence, before = self._evidence, (self._occupancy, self._on_gpu, self._evidence.inventory)
        self._on_gpu, self._is_alone, self._is_stirred = on_gpu, alone, False
        self._note_occupancy(bool(on_gpu) or self.cgroup.is_populated())
        evidence.use_inventory(inventory)
        if (
            before != (self._occupancy, on_gpu, inventory)
            or (evidence.request is not None and evidence.request.done)
            or self.state in _AWAITING
            or self._eager_looks
            or self._empty_cycles == 2
            or self._cycle % (_LOOK_AT_SETTLED_EVERY if self._is_settled else _LOOK_EVERY) < cycles
        ):
            self._gather()
        self._eager_looks = max(0, self._eager_looks - 1)

    def stir(self) -> None:
        """Something has happened in its cgroup."""
        self._is_stirred, self._eager_looks = True, max(self._eager_looks, _STIRRED_CYCLES)

    def presence(self, within: frozenset[DeviceKey] = frozenset()) -> RunningJob | None:
        """None unless it is to be booked. `within` is the grant of the job that its scheduler runs in."""
        if self._id and self._gathered_in == self._cycle:
            self._evidence.take_answer(keep_old_record=self._is_filled)
            self._evidence.read_mapping_files(self._id)
            if self._lacks_id and self._evidence.record:
                self._id = self._evidence.record.job_id or self._id
            self._advance(self._id, within)
            if self._is_settled:
                self._eager_looks = 0
        booked = self._booked
        if booked is None:
            return None
        if (user := self._users.named_late(booked.job.uid, booked.job.user)) != booked.job.user:
            booked = self._booked = booked._replace(job=booked.job._replace(user=user))
        if self.cgroup.homes:  # its GPUs are the inner scheduler's to give out
            return RunningJob(booked.job) if self._on_gpu else None
        suspended = any(files.read_or_empty(path, 16).startswith(("1", "FR")) for path in self._freezers)
        return booked if suspended == booked.suspended else booked._replace(suspended=suspended)

    def is_settling(self) -> bool:
        return bool(self._eager_looks) or self.state in _AWAITING or 0 < self._empty_cycles <= 2

    @property
    def is_undecided(self) -> bool:
        """Whether a new process or step in it could make it a job to book."""
        return self._booked is None and not (self._is_filled and self._surely_has_no_gpus())

    @property
    def is_unseen_by_driver(self) -> bool:
        """Whether it could begin or cease to hold GPUs with no change in their processes."""
        return not self._on_gpu and (self._booked is not None or self.is_undecided)

    def is_steady(self) -> bool:
        """Whether it can go a few cycles without a look, if its GPU processes stay the same."""
        if self.is_settling() or self._evidence.request or self._scheduler.reuses_cgroups:
            return False
        return bool(self._on_gpu) or (self._is_filled and self.cgroup.is_populated())

    def is_succeeded(self, on_gpu: dict[Status, set[DeviceKey]]) -> bool:
        """Whether another job, or another run of this one, has taken over its cgroup."""
        if self.state is JobState.ENDED and not self._is_filled:
            return bool(on_gpu) or self.cgroup.is_populated()
        if self._booked and self._has_only_new_processes(on_gpu) and self._is_another_run(on_gpu):
            return True
        if not (self._scheduler.reuses_cgroups and self._id):
            return False
        if on_gpu.keys() <= self._on_gpu.keys() and self._cycle % _EAGER_CYCLES and self._is_filled:
            return False
        return self._scheduler.job_id(self.cgroup, last_chance=False) not in (None, self._id)

    def _has_only_new_processes(self, on_gpu: dict[Status, set[DeviceKey]]) -> bool:
        if self._members and not self._is_stirred and on_gpu.keys() == self._on_gpu.keys():
            return False
        before, now = self._members, {pid for _, pids in self.cgroup.members() for pid in pids}
        self._members = now or before
        return bool(before and now) and before.isdisjoint(now)

    def _is_another_run(self, on_gpu: dict[Status, set[DeviceKey]]) -> bool:
        evidence = JobEvidence(self.cgroup, self._scheduler)
        evidence.use_inventory(self._evidence.inventory)
        evidence.read_node(self._id)
        evidence.read_processes(on_gpu)
        if self._id and self._evidence.record and not evidence.record:
            evidence.ask_scheduler(self._id)
            evidence.take_answer(keep_old_record=False)
        return evidence.is_another_run_than(self._evidence)

    @property
    def _lacks_id(self) -> bool:
        """Once it is booked under an alias, that stays its ID."""
        return self._id is None or (self._booked is None and self._id == self._scheduler.alias(self.cgroup))

    @property
    def _is_last_chance(self) -> bool:
        return bool(self._on_gpu) or (self._is_filled and self._cycle - self._filled_in >= _EAGER_CYCLES - 1)

    @property
    def _is_settled(self) -> bool:
        """It works, and no better word on its GPUs or its payer can come."""
        booked = self._booked if self._on_gpu else None
        return bool(booked and booked.source not in _WEAK_SOURCES and booked.job.account_source != "environment")

    @property
    def _is_filled(self) -> bool:
        return self._occupancy is _Occupancy.FILLED

    def _note_occupancy(self, has_processes: bool) -> None:
        self._empty_cycles = 0 if has_processes else self._empty_cycles + 1
        if has_processes and not self._is_filled:
            self._occupancy, self._filled_in, self._eager_looks = _Occupancy.FILLED, self._cycle, _EAGER_CYCLES
            self._members = {pid for _, pids in self.cgroup.members() for pid in pids}
            if self._evidence.record and not self._evidence.record.running:
                self._evidence.forget_record()  # it is of an earlier run
        elif self._is_filled and not has_processes:
            self._occupancy = _Occupancy.EMPTIED
            self._evidence.forget_record()  # only a new answer can say that it still runs

    def _gather(self) -> None:
        if self._lacks_id:
            self._id = self._scheduler.job_id(self.cgroup, self._is_last_chance) or self._scheduler.alias(self.cgroup)
        if self._is_filled:
            self._evidence.read_node(self._id)
        if self._id is None:
            return
        if self._surely_has_no_gpus():
            self.granted = frozenset()
            self._enter(JobState.NO_GPUS)
            return
        self._gathered_in = self._cycle
        self._freezers = self._scheduler.freezers(self.cgroup)
        if self._booked is None or not self._booked.job.app or self._booked.source in _WEAK_SOURCES:
            self._evidence.read_processes(self._on_gpu)
        if self._needs_the_schedulers_word():
            self._evidence.ask_scheduler(self._id)

    def _surely_has_no_gpus(self) -> bool:
        evidence = self._evidence
        if self._on_gpu or self.state is JobState.WORKING:
            return False
        if evidence.confinement:
            return not any(evidence.confinement.readings)
        return evidence.record is not None and evidence.record.gpus == () and self.state is not JobState.HOLDING

    def _needs_the_schedulers_word(self) -> bool:
        evidence = self._evidence
        if self._is_filled:
            # An environment that names no GPU suggests a CPU job; with none to read there is no telling.
            unlikely = evidence.environment.partition is not None and not evidence.environment.gpus
            likely = evidence.confinement or self._on_gpu or not unlikely or self._cycle >= _ASK_UNLIKELY_AFTER_CYCLES
            # `srun --exclusive` holds every GPU, and no variable says so.
            return evidence.record is None and bool(likely or self._is_alone or self._scheduler.has_requests_to_spare())
        if evidence.record is None:
            return self._empty_cycles > 1  # most empty cgroups are just being made or removed
        return evidence.record.running and time.monotonic() - evidence.answered_at > _ASK_EMPTY_EVERY_SECONDS

    def _advance(self, job_id: str, within: frozenset[DeviceKey]) -> None:
        if not self._is_running():
            self.granted = frozenset()
            self._enter(JobState.NEW if self.state is JobState.NEW else JobState.ENDED)
            return
        grant, used = self._evidence.grant(within), set().union(*self._on_gpu.values())
        # Where the scheduler's numbers can be read in two ways, the job's own processes decide.
        self.granted = max(grant.readings, key=lambda devices: (len(devices & used), devices == self.granted))
        self._ever_used |= used
        if grant.may_be_renumbered and not self._ever_used <= self.granted:
            self.granted = self._ever_used
        job = self._booked.job if self._booked else self._evidence.identify(job_id, self._on_gpu, self._users)
        if job is None:
            self._enter(JobState.USER_UNKNOWN)
        elif self._should_wait(job):
            self._enter(JobState.AWAITING_SCHEDULER)
        elif not self._booked and (self._on_gpu or self.granted) and self._users.is_awaited(job.uid):
            self._enter(JobState.AWAITING_NAME)
        elif self._on_gpu or self.state is JobState.WORKING:
            self._enter(JobState.WORKING, RunningJob(self._described(job), self.granted, grant.source))
        elif self.granted:
            self._enter(JobState.HOLDING, RunningJob(self._described(job), self.granted, grant.source))
        else:
            self._enter(JobState.NO_GPUS)

    def _enter(self, state: JobState, booked: RunningJob | None = None) -> None:
        self.state, self._booked = state, booked
        # A person's job cannot start work for others, so whatever scheduler runs in it is that person's work.
        self.cgroup.may_host |= booked is not None and booked.job.uid < FIRST_PERSONAL_UID

    def _is_running(self) -> bool:
        if self._is_filled:
            return True
        if self._evidence.record:
            return self._evidence.record.running
        # Once a job's processes have gone, a mapping file is more likely stale than true.
        return bool(self._evidence.mapped) and self._occupancy is _Occupancy.NEVER_FILLED

    def _should_wait(self, job: Job) -> bool:
        """Once it waits, it holds out for the scheduler's word even if an environment turns up."""
        if self._lacks_id and self._is_filled and not self._is_last_chance:
            return True
        if self._booked or self._evidence.record or self._on_gpu or self._cycle >= _PATIENT_CYCLES:
            return False
        lacks_account = self.state is JobState.AWAITING_SCHEDULER or not (job.account or job.partition)
        return lacks_account and self._scheduler.is_answering()

    def _described(self, job: Job) -> Job:
        """With its application and array task, which may be learnt late."""
        evidence, procfs = self._evidence, self._scheduler.procfs
        if self._on_gpu and self.state is not JobState.WORKING:
            job = job._replace(app=app_name(procfs, min(self._on_gpu)))
        elif not job.app and (own := [process for _, process in evidence.members if process.uid == job.uid != 0]):
            job = job._replace(app=app_name(procfs, max(own)))
        return job._replace(array_id=identifier((evidence.record or evidence.environment).array_id))
