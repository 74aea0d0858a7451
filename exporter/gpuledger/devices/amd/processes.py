"""Which processes use which GPU, from KFD's own list.

A process has a file for every GPU that it may open, so on a partitioned node there are tens of thousands. A reading
therefore takes the new processes in full, and the others in turn, with a fixed number of files.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.devices.amd.sysfs import KFD, Sysfs
from gpuledger.devices.range_check import MAX_BYTES, MAX_PID, RangeCheck
from gpuledger.devices.records import Process

PROCESSES = f"{KFD}/proc"
_FILES_FOR_UPDATES, _FILES_FOR_SEARCHES = 16, 16
"""In each reading: for the GPUs that processes are known to use, and for all others."""


class _Use(NamedTuple):
    memory: dict[int, int | None]
    """By the `gpu_id` of each GPU on which it has memory or a queue."""
    queues: list[str] | None
    has_contexts: bool = False


class _Turns:
    """What one turn takes beyond its files is saved in the next."""

    def __init__(self, files: int, read: Callable[[int], int]) -> None:
        self._files, self._read, self._credit = files, read, 0
        self._waiting: deque[int] = deque()

    def take(self, uses: dict[int, _Use]) -> None:
        self._credit = min(self._credit, 0) + self._files
        self._waiting = self._waiting or deque(uses)
        while self._waiting and self._credit > 0:
            if (pid := self._waiting.popleft()) in uses:
                self._credit -= self._read(pid)


class ProcessList:
    """All cards share it, and may ask from several threads."""

    def __init__(self, sysfs: Sysfs, check: RangeCheck) -> None:
        self._sysfs, self._check = sysfs, check
        self._lock = threading.Lock()
        self._names: list[str] | None = None
        self._uses: dict[int, _Use] = {}
        self._without_queues: set[int] = set()
        self._turns = _Turns(_FILES_FOR_UPDATES, self._update), _Turns(_FILES_FOR_SEARCHES, self._read)
        self._has_seen_all_queues = False
        self._by_gpu: dict[int, tuple[Process, ...]] = {}

    def refresh(self) -> None:
        with self._lock:
            before, self._names, self._has_seen_all_queues = self._names, self._sysfs.list(PROCESSES), False
            if self._names is None:
                return
            if self._names != before:
                pids = {pid for pid in map(int, filter(str.isdecimal, self._names)) if 0 < pid <= MAX_PID}
                for pid in self._uses.keys() - pids:
                    self._put(pid, None)
                for pid in pids - self._uses.keys():
                    self._read(pid)
            self._follow_queues(self._without_queues.copy())
            for turns in self._turns:
                turns.take(self._uses)

    def on(self, gpu_id: int, is_busy: bool) -> tuple[Process, ...] | None:
        """Work on a GPU with no known process calls for a look at all queues."""
        with self._lock:
            if is_busy and gpu_id not in self._by_gpu and not self._has_seen_all_queues:
                self._has_seen_all_queues = True
                self._follow_queues(list(self._uses))
            return None if self._names is None else self._by_gpu.get(gpu_id, ())

    def _follow_queues(self, pids: Iterable[int]) -> None:
        """No kernel runs without a queue, and they take one call to list."""
        for pid in pids:
            if self._sysfs.list(f"{PROCESSES}/{pid}/queues") != self._uses[pid].queues:
                self._read(pid)

    def _update(self, pid: int) -> int:
        """Like `_read`, while its queues are the same and it keeps its memory on the same GPUs."""
        use = self._uses[pid]
        memory = {gpu_id: self._bytes(f"{PROCESSES}/{pid}/vram_{gpu_id}") for gpu_id in use.memory}
        is_as_known = all(size or size == use.memory[gpu_id] for gpu_id, size in memory.items())
        if use.has_contexts or not is_as_known or self._sysfs.list(f"{PROCESSES}/{pid}/queues") != use.queues:
            return self._read(pid)
        self._put(pid, use._replace(memory=memory))
        return 1 + len(memory)

    def _read(self, pid: int) -> int:
        """Returns the number of files that it took."""
        sysfs, top, known = self._sysfs, f"{PROCESSES}/{pid}", self._uses.get(pid, _Use({}, None))
        sizes: dict[int, int | None] = {}
        queued: set[int | None] = set()
        directories, files, own_queues = [top], 0, None
        for directory in directories:
            for name in sysfs.list(directory) or ():
                kind, _, number = name.partition("_")
                if kind == "context" and directory == top:
                    directories.append(f"{top}/{name}")
                elif kind == "vram" and number.isdecimal():
                    size, so_far = self._bytes(f"{directory}/{name}"), sizes.get(int(number), 0)
                    sizes[int(number)] = None if size is None or so_far is None else so_far + size
                    files += 1
            queues = sysfs.list(f"{directory}/queues")
            own_queues = queues if directory == top else own_queues
            queued.update(sysfs.number(f"{directory}/queues/{queue}/gpuid") for queue in queues or ())
            files += 2 + len(queues or ())
        # A file that cannot be read neither adds a process to a GPU nor takes it off.
        doubtful = (gpu for gpu in known.memory if None in queued or sizes.get(gpu, 0) is None)
        used = {*filter(None, queued), *(gpu for gpu, size in sizes.items() if size), *doubtful}
        self._put(pid, _Use({gpu: sizes.get(gpu) for gpu in used}, own_queues, len(directories) > 1))
        return files

    def _bytes(self, path: str) -> int | None:
        return self._check.within("memory", self._sysfs.number(path), MAX_BYTES)

    def _put(self, pid: int, use: _Use | None) -> None:
        """A GPU's list stays the same object while it is unchanged, and is then not sent again."""
        before = self._uses.pop(pid).memory if pid in self._uses else {}
        self._uses |= {pid: use} if use else {}
        (self._without_queues.add if use and not use.queues else self._without_queues.discard)(pid)
        now = use.memory if use else {}
        for gpu_id in before.keys() | now.keys() if now != before else ():
            listed = [process for process in self._by_gpu.pop(gpu_id, ()) if process.pid != pid]
            if gpu_id in now:  # where a card has no memory of its own, the driver counts none
                listed.append(Process(pid, now[gpu_id] or None))
            self._by_gpu |= {gpu_id: tuple(sorted(listed))} if listed else {}
