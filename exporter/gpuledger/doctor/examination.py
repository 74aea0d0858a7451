"""One look at the GPUs and jobs, in a child process, since either can hang or crash."""

import mmap
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from gpuledger.daemon import state_dir
from gpuledger.daemon.settings import Settings
from gpuledger.devices.readings import Device, Survey
from gpuledger.devices.surveyor import MAX_CARDS, Surveyor
from gpuledger.jobs.census import Census
from gpuledger.jobs.census_taker import CensusTaker

_PATIENCE_SECONDS = 20
_CENSUS_ROUNDS = 6
"""Some conclusions are drawn only after a few cycles."""


class Examination(NamedTuple):
    survey: Survey
    census: Census | None
    job_directories: dict[str, list[str]]
    """The cgroups of each scheduler's jobs, with or without GPUs."""
    pids: set[int]
    """Of those jobs, and of the GPUs."""


def examine(settings: Settings) -> Examination:
    if state_dir.is_released(settings.state_dir):
        survey = Survey(error="the driver is released")
    else:
        survey = _in_child(_survey) or Survey(error="the driver hangs or crashes")
    return _in_child(lambda: _take_census(settings, survey)) or Examination(survey, None, {}, set())


def _survey() -> Survey:
    surveyor = Surveyor(mmap.mmap(-1, MAX_CARDS))
    surveyor.survey()
    time.sleep(0.2)
    return surveyor.survey()


def _take_census(settings: Settings, survey: Survey) -> Examination:
    taker = CensusTaker(settings.procfs, settings.cgroupfs, settings.config)
    on_gpu: dict[int, set[Device]] = {}
    for reading in survey.readings:
        for mig, activity in reading.activity.items():
            for process in activity.processes or ():
                on_gpu.setdefault(process.pid, set()).add((reading.card.uuid, mig))
    for _ in range(_CENSUS_ROUNDS):
        census = taker.take([reading.card for reading in survey.readings], on_gpu)
    directories: dict[str, list[str]] = {}
    pids = set(on_gpu)
    for cgroup in taker.cgroups:
        directories.setdefault(cgroup.scheduler, []).extend(cgroup.directories)
        pids.update(pid for _, members in cgroup.members() for pid in members[:4])
    return Examination(survey, census, directories, pids)


def _in_child(work: Callable[[], Any]) -> Any:
    def answer(connection: Connection) -> None:
        connection.send(work())

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=answer, args=(theirs,), daemon=True)
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(_PATIENCE_SECONDS) else None
    except EOFError:
        return None
    finally:
        child.kill()
