"""Tells the program's work on each GPU from others'.

The driver's pids are the host's. In a container they may be this namespace's, the host's, one for a whole sandbox,
or left out. What cannot be traced is judged by when it came, and by whether the program has the driver open.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache

from gpuledger.common.errors import Problem
from gpuledger.devices.records import Activity, DeviceKey, DeviceSample, Process
from gpuledger.devices.sensors import Sensor
from gpuledger.jobs.unscheduled import is_system_program
from gpuledger.launch import choice
from gpuledger.ledger.shares import work_share
from gpuledger.measure.processes import ProgramProcesses

_UNLISTED = 0
"""Stands for the pid of work that the driver shows without a process."""
_LEAST_CONTEXT_BYTES = 64 << 20
_MOST_UNSPLIT = 0.2


class Whose(Enum):
    OWN = auto()
    PRESUMED = auto()
    """Taken for the program's, though it cannot be traced."""
    OTHERS = auto()
    DISPLAY = auto()


Judged = list[tuple[Process, Whose]]
Verdicts = dict[DeviceKey, Judged]
OURS = {Whose.OWN, Whose.PRESUMED}


@dataclass
class DeviceRecord:
    """What has been seen on one device."""

    gpu: int
    is_visible: bool
    """CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES leaves it to the program."""
    is_new: bool = True
    memory: float | None = None
    memory_before: float | None = None
    """In use when the program last had no part in it."""
    listed: dict[int, Whose] = field(default_factory=dict)
    seen: set[Whose] = field(default_factory=set)
    shared_readings: int = 0
    unsplit_readings: int = 0
    """Those of the shared ones that had no figure for each process, as the first never has."""
    has_hidden_user: bool = False
    was_taken_whole: bool = False
    """Though others were on it."""

    @property
    def was_used(self) -> bool:
        return bool(self.seen & OURS)

    @property
    def is_mixed(self) -> bool:
        """Others' work on it may have been counted as the program's."""
        is_unsplit = self.unsplit_readings > max(1, _MOST_UNSPLIT * self.shared_readings)
        return self.was_taken_whole or is_unsplit or (self.has_hidden_user and self.was_used)

    @property
    def has_gained_a_context(self) -> bool:
        return self.memory is not None and self.memory - (self.memory_before or 0) >= _LEAST_CONTEXT_BYTES


class Attribution:
    def __init__(self, processes: ProgramProcesses, environment: Mapping[str, str]) -> None:
        self._processes, self._environment = processes, environment
        self.devices: dict[DeviceKey, DeviceRecord] = {}
        self._is_open = cache(processes.any_has_driver_open)

    def judge(self, sample: DeviceSample) -> Verdicts:
        self._is_open.cache_clear()
        activities, verdicts = {}, {}
        for reading in sample.readings:
            for mig, activity in reading.activity.items():
                activities[device := (reading.card.uuid, mig)] = activity
                if device not in self.devices:
                    self.devices[device] = DeviceRecord(reading.card.gpu, device in self._visible(sample))
                record = self.devices[device]
                record.memory = reading.values.get((Sensor.INSTANCE_MEMORY_USED, mig) if mig else (Sensor.MEMORY_USED,))
                verdicts[device] = self._of_listed(record, activity) or self._of_unlisted(record, activity)
        if not self._processes.is_hosts and not self._was_traced() and self._is_open():
            self._presume_where_hidden(verdicts)
        for device, judged in verdicts.items():
            _remember(self.devices[device], judged, bool(work_share(activities[device])))
        return verdicts

    def _visible(self, sample: DeviceSample) -> set[DeviceKey]:
        found = choice.candidates(sample)
        try:
            found = choice.allowed(found, self._environment)
        except Problem:
            if {"", "-1", "NoDevFiles"}.intersection(choice.limits(self._environment)):
                return set()
        return {(candidate.card_uuid, candidate.mig) for candidate in found}

    def _was_traced(self) -> bool:
        """If one of the program's processes was, any would be."""
        return any(Whose.OWN in record.seen for record in self.devices.values())

    def _of_listed(self, record: DeviceRecord, activity: Activity) -> Judged:
        if activity.processes is None:
            return [(Process(pid), whose) for pid, whose in record.listed.items() if pid != _UNLISTED]
        return [(p, record.listed.get(p.pid) or self._trace(p) or self._presume(record)) for p in activity.processes]

    def _of_unlisted(self, record: DeviceRecord, activity: Activity) -> Judged:
        """Work with no process is that of one that has just ended, or of one that a container does not show."""
        if not work_share(activity) or record.listed.keys() - {_UNLISTED}:
            return []  # the ledger charges whoever has just left
        if not self._processes.is_hosts and not self._is_open():
            is_held = record.memory is None or record.memory >= _LEAST_CONTEXT_BYTES
            record.has_hidden_user |= is_held and (record.is_new or self._is_open() is False)
        if record.has_hidden_user:
            return [(Process(_UNLISTED), Whose.OTHERS)]
        if record.was_used and Whose.OTHERS not in record.seen and _UNLISTED not in record.listed:
            return []  # the driver's figure lags, or its processes are short
        return [(Process(_UNLISTED), self._presume(record))]

    def _trace(self, listed: Process) -> Whose | None:
        processes = self._processes
        status = processes.status(listed.pid)
        # Elsewhere than on the host, the number may be a coincidence.
        if status and processes.includes(status.pid):
            return Whose.OWN if processes.is_hosts or processes.has_driver_open(status.pid) is not False else None
        if not listed.compute or (status and is_system_program(processes, status)):
            return Whose.DISPLAY
        if status and (processes.is_hosts or processes.has_driver_open(status.pid)):
            return Whose.OTHERS
        # On a host that hides other users' processes, the program's would still show.
        return Whose.OTHERS if processes.is_hosts and self._is_open() is not None else None

    def _presume(self, record: DeviceRecord) -> Whose:
        if not record.is_visible or self._was_traced():
            return Whose.OTHERS
        may_be_own = self._is_open() if record.is_new else self._is_open() is not False
        return Whose.PRESUMED if may_be_own else Whose.OTHERS

    def _presume_where_hidden(self, verdicts: Verdicts) -> None:
        """A sandbox has one pid for all its processes, and some drivers list none. Then only the memory shows."""
        showing = (device for device, judged in verdicts.items() if any(whose in OURS for _, whose in judged))
        is_shown_alone = any(not self.devices[device].was_taken_whole for device in showing)
        for device, judged in verdicts.items():
            record, has_others = self.devices[device], any(whose is Whose.OTHERS for _, whose in judged)
            if record.is_new or not (record.is_visible and record.has_gained_a_context):
                continue
            if not (has_others and is_shown_alone) and all(self._may_hide(process.pid) for process, _ in judged):
                record.was_taken_whole |= has_others
                verdicts[device] = [(p, Whose.PRESUMED) for p, _ in judged] or [(Process(_UNLISTED), Whose.PRESUMED)]

    def _may_hide(self, pid: int) -> bool:
        """Whether it stands for more than one process."""
        return pid in (_UNLISTED, 1) or bool(self._processes.status(pid) and not self._processes.has_driver_open(pid))


def _remember(record: DeviceRecord, judged: Judged, has_worked: bool) -> None:
    record.listed = {process.pid: whose for process, whose in judged}
    kinds = set(record.listed.values())
    is_left_over = record.is_new and _UNLISTED in record.listed and not record.has_hidden_user
    record.seen |= kinds & OURS if is_left_over else kinds  # as of the run just before
    record.is_new = False
    if not kinds & OURS:
        record.memory_before = record.memory
    elif Whose.OTHERS in kinds and has_worked:
        record.shared_readings += 1
        record.unsplit_readings += all(process.use is None for process, _ in judged)
