"""The processes on one device, merged from NVML's three lists."""

from typing import Any

from gpuledger.devices.nvml import api, if_supported, optional
from gpuledger.devices.plausible import MAX_BYTES, MAX_PID, Sieve
from gpuledger.devices.readings import Process

_CALLS = {
    version: [
        getattr(api, f"nvmlDeviceGet{kind}RunningProcesses_v{version}")
        for kind in ("Compute", "MPSCompute", "Graphics")
    ]
    for version in (3, 2)
}


def list_processes(handle: Any, sieve: Sieve) -> dict[int, Process] | None:
    """By pid; None where the driver will not say."""
    for compute, mps, graphics in _CALLS.values():
        rows = if_supported(compute, handle)
        if rows is None:
            continue
        found: dict[int, Process] = {}
        for is_compute, listed in ((False, optional(graphics, handle)), (True, rows), (True, optional(mps, handle))):
            for row in listed or ():
                if sieve.within("pid", row.pid, MAX_PID, lowest=1):
                    memory = sieve.within("process_memory", row.usedGpuMemory, MAX_BYTES)
                    found[row.pid] = Process(row.pid, memory, is_compute)
        return found
    return None
