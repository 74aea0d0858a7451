"""What a process and its children cost."""

import re
import time
from pathlib import Path


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def _field(pid, file, name):
    return sum(
        int(re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{p}/{file}").read_text(), re.M)[1]) for p in family(pid)
    )


def cpu_seconds(pid):
    """To the nanosecond, from each process's CPU clock."""
    return sum(time.clock_gettime((~member << 3) | 2) for member in family(pid))


def pss_mebibytes(pid):
    return _field(pid, "smaps_rollup", "Pss") / 1024


def written_bytes(pid):
    return _field(pid, "io", "write_bytes")
