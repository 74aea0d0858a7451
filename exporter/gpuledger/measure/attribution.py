"""Tells the program's work on each GPU from others'.

The driver's pids are the host's. In a container they may be this namespace's, the host's, one for a whole sandbox,
or left out. What cannot be traced is judged by when it came, and by whether the program has the driver open.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache

from gpuledger.common.errors import Problem
from gpuledger.devices.records import Activity, DeviceKey, DeviceSample, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.jobs.unscheduled import is_system_program
from gpuledger.launch import choice
from gpuledger.ledger.shares import work_share
from gpuledger.measure.processes import ProgramProcesses

_UNLISTED = 0
"""Stands for the pid of work that the driver shows without a process."""
_LEAST_CONTEXT_BYTES = 64 << 20


class Whose(Enum):
    OWN = auto()
    PRESUMED = auto()
    """Taken for the program's, though it cannot be traced."""
    OTHERS = auto()
    DISPLAY = auto()


Verdicts = dict[DeviceKey, list[tuple[Process, Whose]]]
OURS = {Whose.OWN, Whose.PRESUMED}


@dataclass
class DeviceRecord:
    """What has been seen on one device."""

    gpu: int
    is_visible: bool
    """CUDA_VISIBLE_DEVICES leaves it to the program."""
    memory_before: float | None = None
    """In use when the program last had no part in it."""
    listed: dict[int, Whose] = field(default_factory=dict)
    seen: set[Whose] = field(default_factory=set)
    was_shared: bool = False
    is_mixed: bool = False
    """Others' work on it may have been counted as the program's."""
    had_unlisted_work: bool = False

    @property
    def was_used(self) -> bool:
        return bool(self.seen & OURS)


class Attribution:
    def __init__(self, processes: ProgramProcesses, environment: Mapping[str, str]) -> None:
        self._processes, self._environment = processes, environment
        self.devices: dict[DeviceKey, DeviceRecord] = {}

    def judge(self, sample: DeviceSample) -> Verdicts:
        is_open, verdicts = cache(self._processes.any_has_driver_open), {}
        found = {(r.card.uuid, mig): (r, activity) for r in sample.readings for mig, activity in r.activity.items()}
        new = found.keys() - self.devices.keys()
        visible = self._visible(sample) if new else set()
        for device, (reading, activity) in found.items():
            record = self.devices.setdefault(device, DeviceRecord(reading.card.gpu, device in visible))
            verdicts[device] = self._judge_device(record, activity, device in new, is_open)
        if not self._processes.is_hosts:
            self._presume_where_hidden(found, verdicts, is_open())
        for device, judged in verdicts.items():
            self._remember(self.devices[device], judged, _memory_used(found[device][0], device))
        return verdicts

    def _visible(self, sample: DeviceSample) -> set[DeviceKey]:
        found = choice.candidates(sample)
        try:
            found = choice.allowed(found, self._environment)
        except Problem:
            if self._environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
                return set()
        return {(candidate.card_uuid, candidate.mig) for candidate in found}

    def _judge_device(
        self, record: DeviceRecord, activity: Activity, is_new: bool, is_open: Callable[[], bool | None]
    ) -> list[tuple[Process, Whose]]:
        def untraced() -> Whose:
            may_be_own = record.is_visible and (is_open() if is_new else is_open() is not False)
            return Whose.PRESUMED if may_be_own else Whose.OTHERS

        judged = [(p, record.listed.get(p.pid) or self._trace(p) or untraced()) for p in activity.processes or ()]
        if judged or not (work_share(activity) or activity.processes is None):
            return judged
        before = [(pid, whose) for pid, whose in record.listed.items() if whose is not Whose.DISPLAY]
        if activity.processes is None and any(pid != _UNLISTED for pid, _ in before):
            return [(Process(pid), whose) for pid, whose in before]
        if not work_share(activity) or any(pid != _UNLISTED for pid, _ in before):
            return []  # the ledger charges whoever has just left
        if is_new and not is_open():
            record.had_unlisted_work = True
        whose = Whose.OTHERS if record.had_unlisted_work else untraced()
        if whose is Whose.OTHERS and record.was_used and not record.seen & {Whose.OTHERS}:
            whose = Whose.PRESUMED  # one of a series of short processes
        return [(Process(_UNLISTED), whose)]

    def _trace(self, listed: Process) -> Whose | None:
        processes = self._processes
        status = processes.status(listed.pid)
        if status and processes.includes(status.pid):
            # Elsewhere than on the host, the number may be a coincidence.
            return Whose.OWN if processes.is_hosts or processes.has_driver_open(status.pid) is not False else None
        if not listed.compute or (status and is_system_program(processes, status)):
            return Whose.DISPLAY
        if status and (processes.is_hosts or processes.has_driver_open(status.pid)):
            return Whose.OTHERS
        return None

    def _presume_where_hidden(
        self, found: dict[DeviceKey, tuple[Reading, Activity]], verdicts: Verdicts, is_open: bool | None
    ) -> None:
        """A sandbox has one pid for all its processes, and some drivers list none, so the program's may not show."""
        showing = (device for device, judged in verdicts.items() if any(whose in OURS for _, whose in judged))
        if not is_open or any(not self.devices[device].is_mixed for device in showing):
            return
        visible = [device for device in found if self.devices[device].is_visible]
        for device in visible:
            record, used = self.devices[device], _memory_used(found[device][0], device)
            pids = {process.pid for process, whose in verdicts[device] if whose is not Whose.DISPLAY}
            could_hide = all(pid == _UNLISTED or self._is_a_sandboxs(pid) for pid in pids)
            has_grown = None not in (used, record.memory_before) and (
                (used or 0) - (record.memory_before or 0) >= _LEAST_CONTEXT_BYTES
            )
            if could_hide and (has_grown or (used is None and pids and len(visible) == 1)):
                record.is_mixed |= any(whose is Whose.OTHERS for _, whose in verdicts[device])
                listed = [process for process, _ in verdicts[device]] or [Process(_UNLISTED)]
                verdicts[device] = [(process, Whose.PRESUMED) for process in listed]

    def _is_a_sandboxs(self, pid: int) -> bool:
        return pid == 1 or bool(self._processes.status(pid) and not self._processes.has_driver_open(pid))

    def _remember(self, record: DeviceRecord, judged: list[tuple[Process, Whose]], memory: float | None) -> None:
        record.listed = {process.pid: whose for process, whose in judged}
        kinds = set(record.listed.values())
        record.seen |= kinds
        if not kinds & OURS:
            record.memory_before = memory
        elif Whose.OTHERS in kinds:
            # The first reading of a shared card has no figure for each process.
            record.is_mixed |= record.was_shared and all(process.use is None for process, _ in judged)
            record.was_shared = True
        else:
            record.is_mixed |= record.had_unlisted_work


def _memory_used(reading: Reading, device: DeviceKey) -> float | None:
    return reading.values.get((Sensor.INSTANCE_MEMORY_USED, device[1]) if device[1] else (Sensor.MEMORY_USED,))
