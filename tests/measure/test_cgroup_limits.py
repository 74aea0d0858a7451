"""The limits and kills of the cgroup around the program, which is made up of plain files."""

import os
import time

import pytest
from gpuledger.devices.records import DeviceSample
from gpuledger.jobs.records import Job
from gpuledger.launch.program import Resources
from gpuledger.measure import own_cgroup, summary
from gpuledger.measure.books import Books
from gpuledger.measure.host import ProgramHost
from gpuledger.measure.processes import ProgramProcesses
from gpuledger.measure.session import End, Start

from tests.support.cgroup_files import MIB, V2, fill


@pytest.mark.parametrize(
    ("status", "kills", "causes", "notes"),
    [
        (-9, 3, ["out_of_memory"], []),
        (-9, 2, [], []),
        (1, 3, ["out_of_memory"], ["oom_nearby"]),
        (0, 3, [], ["oom_nearby"]),
    ],
)
def test_a_new_oom_kill_is_diagnosed(tmp_path, status, kills, causes, notes):
    job = fill(tmp_path / "job", V2 | {"cpu.max": "50000 100000\n"})
    cgroups = [fill(tmp_path / "job/step", V2 | {"memory.max": "max\n"}), job]
    start = Start(["train"], 1 << 30, frozenset(), 0.0, time.time(), cgroups, own_cgroup.oom_kills(cgroups))
    host, books = ProgramHost(start, ProgramProcesses(start.parent, set())), _books(tmp_path, start)
    books.book(1, DeviceSample(), {}, host.read())
    fill(tmp_path / "job/step", {"memory.events": f"oom_kill {kills}\n"})
    end = End(status, 2.0, Resources(cpu_seconds=0.8, largest_bytes=990 * MIB))
    books.book(2, DeviceSample(), {}, host.read_at(end))
    run = summary.document(books.close(set()), {}, start, end, host.notes)
    assert ([cause["kind"] for cause in run["diagnosis"]], [note["kind"] for note in run["notes"]]) == (causes, notes)
    figures = [run["host"][name] for name in ("cores", "cores_busy", "peak_memory_bytes", "memory_limit_bytes")]
    assert figures == pytest.approx([0.5, 0.4, 990 * MIB, 1000 * MIB])


def _books(directory, start):
    return Books(str(directory), Job("1", os.getuid(), "alice"), start.monotonic, start.wall)
