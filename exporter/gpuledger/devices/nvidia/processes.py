"""The processes on one device, merged from NVML's three lists."""

import ctypes
from typing import Any

from gpuledger.devices.nvidia.nvml import api, check, function, if_supported, optional
from gpuledger.devices.range_check import MAX_BYTES, MAX_PID, RangeCheck
from gpuledger.devices.records import Process

_ROWS = {3: api.c_nvmlProcessInfo_v3_t, 2: api.c_nvmlProcessInfo_v2_t}
_NO_FIGURE = 2**64 - 1
_MAX_ROWS = 1 << 16
_OTHER_LISTS_EVERY = 5  # reads


class _List:
    def __init__(self, kind: str, version: int, sieve: RangeCheck) -> None:
        self._name = f"nvmlDeviceGet{kind}RunningProcesses_v{version}"
        self._row, self._is_compute, self._check = _ROWS[version], kind != "Graphics", sieve
        self._rows = (self._row * 8)()
        self._count = ctypes.c_uint()
        self._raw, self._found = b"", dict[int, Process]()

    def read(self, handle: Any) -> dict[int, Process]:
        """The same object for as long as the driver's answer is the same."""
        count, call = self._count, function(self._name)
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


class Processes:
    def __init__(self, sieve: RangeCheck) -> None:
        self._lists = [
            [_List(kind, version, sieve) for kind in ("Compute", "MPSCompute", "Graphics")] for version in _ROWS
        ]
        self._computing: dict[int, Process] | None = None
        self._found: tuple[Process, ...] = ()
        self._has_had_mps = False
        self._reads = 0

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
            return self._found
        return None
