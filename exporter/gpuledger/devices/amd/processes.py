"""Which processes use which GPU, from KFD's own list.

A process has a file for every GPU that it may open, so on a partitioned node there are tens of thousands. Each
reading therefore takes the new processes, and then as many of the others, in turn, as a fixed number of files allows.
"""

import threading
from typing import NamedTuple

from gpuledger.devices.amd.sysfs import KFD, Sysfs
from gpuledger.devices.range_check import MAX_BYTES, MAX_PID, RangeCheck
from gpuledger.devices.records import Process

PROCESSES = f"{KFD}/proc"
_FILES_IN_A_READING = 128


class _Use(NamedTuple):
    memory: dict[int, int | None]
    """By the `gpu_id` of each GPU on which it has memory or a queue."""
    queues: list[str] | None


class ProcessList:
    """All cards share it, and may ask from several threads."""

    def __init__(self, sysfs: Sysfs, check: RangeCheck) -> None:
        self._sysfs, self._check = sysfs, check
        self._lock = threading.Lock()
        self._uses: dict[int, _Use] = {}
        """By pid, from the one that was read longest ago."""
        self._unchecked: set[int] = set()
        self._by_gpu: dict[int, tuple[Process, ...]] | None = None

    def refresh(self) -> None:
        with self._lock:
            if (names := self._sysfs.list(PROCESSES)) is None:
                self._by_gpu = None
                return
            pids = {pid for pid in map(int, filter(str.isdecimal, names)) if 0 < pid <= MAX_PID}
            before, self._uses = self._uses, {pid: use for pid, use in self._uses.items() if pid in pids}
            self._unchecked, budget = set(self._uses), _FILES_IN_A_READING
            for pid in list(self._uses):
                if (budget := budget - self._read(pid)) <= 0:
                    break
            for pid in pids - self._uses.keys():
                self._read(pid)
            self._follow_queues([pid for pid in self._unchecked if not self._uses[pid].queues])
            if self._by_gpu is None or self._uses != before:
                self._index()

    def on(self, gpu_id: int, is_busy: bool) -> tuple[Process, ...] | None:
        """Work on a GPU with no known process calls for a look at all queues."""
        with self._lock:
            if is_busy and self._unchecked and self._by_gpu is not None and gpu_id not in self._by_gpu:
                self._follow_queues(list(self._unchecked))
                self._index()
            return None if self._by_gpu is None else self._by_gpu.get(gpu_id, ())

    def _follow_queues(self, pids: list[int]) -> None:
        """No kernel runs without a queue, and they take one call to list."""
        for pid in pids:
            if self._sysfs.list(f"{PROCESSES}/{pid}/queues") != self._uses[pid].queues:
                self._read(pid)
            self._unchecked.discard(pid)

    def _read(self, pid: int) -> int:
        """Returns the number of files that it took."""
        sysfs, top, known = self._sysfs, f"{PROCESSES}/{pid}", self._uses.pop(pid, _Use({}, None))
        sizes: dict[int, int | None] = {}
        queued: set[int | None] = set()
        directories, files, own_queues = [top], 0, None
        for directory in directories:
            for name in sysfs.list(directory) or ():
                kind, _, number = name.partition("_")
                if kind == "context" and directory == top:
                    directories.append(f"{top}/{name}")
                elif kind == "vram" and number.isdecimal():
                    size = self._check.within("memory", sysfs.number(f"{directory}/{name}"), MAX_BYTES)
                    so_far = sizes.get(int(number), 0)
                    sizes[int(number)] = None if size is None or so_far is None else so_far + size
                    files += 1
            queues = sysfs.list(f"{directory}/queues")
            own_queues = queues if directory == top else own_queues
            queued.update(sysfs.number(f"{directory}/queues/{queue}/gpuid") for queue in queues or ())
            files += 2 + len(queues or ())
        # A file that cannot be read neither adds a process to a GPU nor takes it off.
        doubtful = (gpu for gpu in known.memory if None in queued or sizes.get(gpu, 0) is None)
        used = {*filter(None, queued), *(gpu for gpu, size in sizes.items() if size), *doubtful}
        self._uses[pid] = _Use({gpu: sizes.get(gpu) for gpu in used}, own_queues)
        self._unchecked.discard(pid)
        return files

    def _index(self) -> None:
        listed: dict[int, list[Process]] = {}
        for pid, use in sorted(self._uses.items()):
            for gpu_id, size in use.memory.items():
                # Where a card has no memory of its own, the driver counts none.
                listed.setdefault(gpu_id, []).append(Process(pid, size or None))
        known, self._by_gpu = self._by_gpu or {}, {gpu_id: tuple(own) for gpu_id, own in listed.items()}
        # An unchanged list stays the same object, which is then not sent again.
        self._by_gpu |= {gpu_id: own for gpu_id, own in known.items() if own == self._by_gpu.get(gpu_id)}
