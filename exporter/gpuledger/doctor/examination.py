"""One look at the GPUs and jobs, in a child process, since either can hang or crash."""

from typing import NamedTuple

from gpuledger.daemon import state_dir
from gpuledger.daemon.settings import Settings
from gpuledger.devices import one_look
from gpuledger.devices.readings import Device, Survey
from gpuledger.jobs.census import Census
from gpuledger.jobs.census_taker import CensusTaker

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
    released = state_dir.is_released(settings.state_dir)
    survey = Survey(error="the driver is released") if released else one_look.survey()
    return one_look.in_child(lambda: _take_census(settings, survey)) or Examination(survey, None, {}, set())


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
