"""The processes on one device, merged from NVML's three lists."""

import ctypes
from typing import Any

from gpuledger.devices.nvidia.nvml import api, check, function, if_supported, optional
from gpuledger.devices.range_check import MAX_BYTES, MAX_PID, RangeCheck
from gpuledger.devices.records import Process

_VERSIONS = (3, 2)
_NO_INSTANCE = 0xFFFFFFFF
_NO_FIGURE = 2**64 - 1
_MAX_ROWS = 1 << 16
_OTHER_LISTS_EVERY = 5  # reads


class _LongRow(ctypes.Structure):
    _fields_ = (*api.c_nvmlProcessInfo_t._fields_, ("usedGpuCcProtectedMemory", ctypes.c_ulonglong))


def _row_type() -> Any:
    """Drivers 535.43 to 535.86 added a member and kept the functions' names. What they export tells them apart."""
    added = optional(function, "nvmlDeviceGetConfComputeMemSizeInfo")
    withdrawn = optional(function, "nvmlDeviceGetRunningProcessDetailList")
    return _LongRow if added and not withdrawn else api.c_nvmlProcessInfo_t


class _List:
    def __init__(self, kind: str, version: int, sieve: RangeCheck) -> None:
        self._name = f"nvmlDeviceGet{kind}RunningProcesses_v{version}"
        self._row, self._is_compute, self._check = _row_type(), kind != "Graphics", sieve
        self._rows = (self._row * 8)()
        self._count = ctypes.c_uint()
        self._call: Any = None
        self._raw, self._found = b"", dict[int, Process]()

    def read(self, handle: Any) -> dict[int, Process]:
        """The same object for as long as the driver's answer is the same."""
        count = self._count
        self._call = call = self._call or function(self._name)
        count.value = len(self._rows)
        code = call(handle, ctypes.byref(count), self._rows)
        if code == api.NVML_ERROR_INSUFFICIENT_SIZE and count.value <= _MAX_ROWS:
            count.value = 2 * count.value + 8
            self._rows = (self._row * count.value)()
            code = call(handle, ctypes.byref(count), self._rows)
        check(code)
        if (raw := bytes(self._rows)[: count.value * ctypes.sizeof(self._row)]) != self._raw:
            self._raw, self._found = raw, {}
            for row in self._rows[: count.value]:
                if self._check.within("pid", row.pid, MAX_PID, lowest=1):
                    memory = None if row.usedGpuMemory == _NO_FIGURE else row.usedGpuMemory
                    memory = self._check.within("process_memory", memory, MAX_BYTES)
                    self._found[row.pid] = Process(row.pid, memory, self._is_compute)
        return self._found

    def instance_ids(self, handle: Any) -> set[str]:
        self.read(handle)
        return {str(row.gpuInstanceId) for row in self._rows[: self._count.value] if row.gpuInstanceId != _NO_INSTANCE}


def instances_in_use(card: Any, sieve: RangeCheck) -> set[str]:
    """The MIG instances in which a card's processes run, if the driver lets this process ask."""
    return optional(_List("Compute", _VERSIONS[0], sieve).instance_ids, card) or set()


class Processes:
    def __init__(self, sieve: RangeCheck) -> None:
        self._lists = [
            [_List(kind, version, sieve) for kind in ("Compute", "MPSCompute", "Graphics")] for version in _VERSIONS
        ]
        self._computing: dict[int, Process] | None = None
        self._found: tuple[Process, ...] = ()
        self._has_had_mps = False
        self._reads = 0
        self.has_graphics = False
        """Whether a process only draws, as a display server does."""
        self.mps_clients: frozenset[int] = frozenset()

    def read(self, handle: Any) -> tuple[Process, ...] | None:
        """None where the driver will not say."""
        for compute, mps, graphics in self._lists:
            if (computing := if_supported(compute.read, handle)) is None:
                continue
            self._reads += 1
            # The first MPS client starts a server, which is in the compute list.
            if self._has_had_mps or computing is not self._computing or self._reads % _OTHER_LISTS_EVERY == 0:
                drawing, clients = optional(graphics.read, handle) or {}, optional(mps.read, handle) or {}
                self._has_had_mps |= bool(clients)
                self._computing, self._found = computing, tuple((drawing | computing | clients).values())
                self.has_graphics = not all(process.compute for process in self._found)
                self.mps_clients = frozenset(clients)
            return self._found
        return None
