"""How simulated jobs use the host."""

import math
from typing import NamedTuple

from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND

_GIB, _MEGABYTE = 1 << 30, 1e6


class HostLoad(NamedTuple):
    """Cores, memory and traffic are for each of the job's GPUs on the node. Pressures are shares of the time."""

    cores: int = 8
    busy_cores: float = 2.6
    limit_gib: float | None = 64
    memory_gib: float = 20
    read_megabytes_per_second: float = 12
    cpu_pressure: float = 0.002
    memory_pressure: float = 0.0
    io_pressure: float = 0.004
    works_for: float = math.inf
    """After that many seconds its processes sleep."""
    leaks: bool = False
    """Its memory grows until the job is killed at the limit."""


def usage(load: HostLoad, gpus: int, age: float, length: float) -> HostUsage:
    """The counters and gauges of a job of that age."""
    worked, memory = min(age, length, load.works_for), load.memory_gib
    if load.leaks and load.limit_gib:
        memory += (load.limit_gib - memory) * min(1, age / length)
    read = worked * gpus * load.read_megabytes_per_second * _MEGABYTE
    return HostUsage(
        cpu=round(worked * gpus * load.busy_cores * SECOND),
        oom_kills=int(load.leaks and age >= length),
        read_bytes=round(read),
        written_bytes=round(read / 50),
        cpu_pressure=round(worked * load.cpu_pressure * SECOND),
        memory_pressure=round(worked * load.memory_pressure * SECOND),
        io_pressure=round(worked * load.io_pressure * SECOND),
        cores=gpus * load.cores,
        memory_bytes=round(gpus * memory * _GIB),
        memory_peak_bytes=round(gpus * memory * _GIB),
        memory_limit_bytes=round(gpus * load.limit_gib * _GIB) if load.limit_gib else None,
    )
