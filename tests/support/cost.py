"""What a process and its children cost."""

import time

import psutil


def _family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def family(pid):
    return [member.pid for member in _family(pid)]


def cpu_seconds(pid):
    """To the nanosecond, from each process's CPU clock. psutil counts in ticks of 10 ms."""
    return sum(time.clock_gettime((~member << 3) | 2) for member in family(pid))


def pss_mebibytes(pid):
    return sum(member.memory_full_info().pss for member in _family(pid)) / 2**20


def written_bytes(pid):
    return sum(member.io_counters().write_bytes for member in _family(pid))
