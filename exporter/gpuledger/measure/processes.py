"""The measured program's processes."""

import os
from collections.abc import Set

import psutil

from gpuledger.jobs import files
from gpuledger.jobs.procfs import DRIVER_FILES, Procfs

MOST_PROCESSES = 4096
_MOST_ANCESTORS = 256


class ProgramProcesses(Procfs):
    """All that are below `parent`, which adopts the orphans, but for its own helpers."""

    def __init__(self, parent: int, helpers: Set[int], root: str = "/proc", control: str = "/dev/nvidiactl") -> None:
        super().__init__(root)
        self.parent, self._helpers, self._control = parent, helpers, control
        self._lists_children = os.path.exists(f"{root}/{parent}/task/{parent}/children")
        self._on_gpu: int | None = None

    def descendants(self, top: int, most: int) -> list[int]:
        pids = [top]
        children: dict[int, list[int]] = {}
        for process in () if self._lists_children else psutil.process_iter(["ppid"]):
            children.setdefault(process.info["ppid"], []).append(process.pid)
        for pid in pids:
            found = self._children_of_all_threads(pid) if self._lists_children else children.get(pid, [])
            pids += [child for child in found if child not in self._helpers][: most + 1 - len(pids)]
        return pids[1:]

    def pids(self) -> list[int]:
        return self.descendants(self.parent, MOST_PROCESSES)

    def includes(self, pid: int) -> bool:
        """A thread's id stands for its process."""
        for _ in range(_MOST_ANCESTORS):
            if (process := self.status(pid)) is None or process.pid in self._helpers:
                break
            if (pid := process.parent) == self.parent:
                return True
        return False

    def has_driver_open(self, pid: int) -> bool | None:
        """None if its descriptors may not be read."""
        try:
            names = os.listdir(f"{self.root}/{pid}/fd")
        except OSError as error:
            return None if isinstance(error, PermissionError) else False
        return any(self._link(f"{pid}/fd/{name}").startswith(DRIVER_FILES) for name in names)

    def any_has_driver_open(self) -> bool | None:
        """None if that cannot be told, as where the driver is reached some other way."""
        if not (os.path.exists(self._control) or os.path.exists("/dev/kfd")):
            return None
        answer: bool | None = False
        for pid in sorted(self.pids(), key=lambda pid: pid != self._on_gpu):
            if has := self.has_driver_open(pid):
                self._on_gpu = pid
                return True
            answer = None if has is None else answer
        return answer

    def _children_of_all_threads(self, pid: int) -> list[int]:
        threads = files.subdirectories(f"{self.root}/{pid}/task")
        words = (word for each in threads for word in files.read_or_empty(f"{each.path}/children").split())
        # A sandbox's kernel may list a child's threads too.
        children = (self.status(int(word)) for word in words if word.isdecimal())
        return list(dict.fromkeys(child.pid for child in children if child))
