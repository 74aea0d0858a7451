"""One row of a file of jobs, as a job's run."""

import sys
from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import NamedTuple

from gpuledger.common.text import label, printable
from gpuledger.inputs import job_cells
from gpuledger.inputs.durations import DAY, HOUR
from gpuledger.inputs.file_times import FileTimes, in_order

SYNONYMS = {"submittime": "submit", "starttime": "start", "endtime": "end", "elapsedraw": "duration", "gpu": "gpus"}
SYNONYMS |= {"numgpus": "gpus", "ngpus": "gpus", "gpucount": "gpus", "runtime": "duration", "submitted": "submit"}
SYNONYMS |= {"creationtime": "submit", "scheduledtime": "start", "deletiontime": "end", "numgpu": "gpus"}
COLUMNS = {
    *("jobid", "jobidraw", "user", "account", "partition", "cluster", "state", "nodelist"),
    *("submit", "eligible", "start", "end", "duration", "elapsed", "suspended", "timelimit", "timelimitraw"),
    *("gpus", "gpumilli", "alloctres", "allocgres", "idletail", "gpusused"),
}
"""Those that are read."""
Cells = Mapping[str, str]
NEVER_RAN, NO_GPU = "that never ran", "with no GPU"
_EVENTS = ("submit", "eligible", "start", "end")
_LONGEST_SECONDS, _MOST_GPUS = 5 * 365 * DAY, 1_000_000
_BEFORE_SLURM = 1e9
_ZONE_HINT = " (if the clocks went back then, give --timezone)"
_SKEW_SECONDS = 60
"""Between the clocks of two of a cluster's machines."""


class JobRun(NamedTuple):
    """One run of a job, as its scheduler saw it."""

    submit: float
    duration: float
    gpus: float
    start: float | None = None
    limit: float | None = None
    jobid: str = ""
    raw_id: str = ""
    user: str = ""
    partition: str = ""
    nodes: str = ""
    idle_tail: float | None = None
    """Seconds from its last kernel to its end, where known."""
    gpus_used: float | None = None
    eligible: float | None = None
    """When nothing but the queue held it back, if that was after it was submitted."""
    account: str = ""
    cluster: str = ""
    state: str = ""
    shared_as: str = ""
    """`shard` or `mps`."""
    unfinished: str = ""
    """If it was running when the file was written: `counted` where the file says for how long, or else `open`."""
    uncounted: float = 0.0
    """Seconds between its start and its end that its duration leaves out, as for time suspended."""
    model: str = ""

    @property
    def arrival(self) -> float:
        return self.submit if self.eligible is None else self.eligible

    @property
    def began(self) -> float:
        return self.submit if self.start is None else self.start


class LeftOut(Exception):
    """The row is no GPU job that can have run. Its text follows a count of jobs."""


class RecordReader:
    def __init__(self, zone: tzinfo, now: float, shares: job_cells.GpuShares) -> None:
        self.times = FileTimes(zone)
        self.latest = 0.0
        """The last time that the file knows of, which is about when it was written."""
        self._now, self._shares = now, shares

    def events(self, cells: Cells, units: Cells, elapsed: float | None = None) -> list[float | None]:
        """When it was submitted, became eligible, started and ended."""
        read = self.times.read
        found = in_order([read(cells[n], n, units[n]) if n in cells else () for n in _EVENTS], elapsed)
        # Eligible can lie ahead.
        past = [at for at in (found[0], *found[2:]) if at is not None]
        is_new = past and self.latest < past[-1] <= self._now and not self.times.is_in_doubt
        if is_new and past == sorted(past) and past[-1] - past[0] < _LONGEST_SECONDS:
            self.latest = past[-1]
        return found

    def run(self, cells: Cells, units: Cells, is_sacct: bool) -> JobRun:
        """A cell that cannot be read raises ValueError."""

        def length(name: str) -> float | None:
            return job_cells.length(cells[name], name, units[name], is_sacct) if cells.get(name) else None

        def text(name: str) -> str:
            return sys.intern(printable(cells[name])) if name in cells else ""  # these repeat from job to job

        duration = length("duration" if cells.get("duration") else "elapsed")
        if duration is not None:
            duration += length("suspended") or 0  # it kept its GPUs
        submit, eligible, start, end = self.events(cells, units, duration)
        if "start" in cells and start is None:
            raise LeftOut(NEVER_RAN)
        gpus, shared_as = self._gpus(cells)
        if not gpus:
            was_given_nothing = cells.get("alloctres") == "" and not (duration or (end or 0) > (start or 0))
            raise LeftOut(NEVER_RAN if was_given_nothing else NO_GPU)
        if submit is None and (submit := start if eligible is None else eligible) is None:
            raise ValueError("it has no submit time")
        is_unfinished = start is not None and (("end" in cells and end is None) or cells.get("state") == "RUNNING")
        unfinished = "" if not is_unfinished else "open" if duration is None and end is None else "counted"
        if duration is None:
            if start is None or "end" not in cells:
                raise ValueError("it has no duration")
            duration = 0.0 if end is None else end - start
        if eligible is not None and start is not None:
            eligible = min(eligible, start)
        jobid, raw_id = label(cells.get("jobid", "")), label(cells.get("jobidraw", ""))
        run = JobRun(
            submit=submit,
            duration=duration,
            gpus=gpus,
            start=start,
            limit=_limit(cells, length),
            jobid=jobid,
            raw_id=jobid if raw_id == jobid else raw_id,
            user=text("user"),
            partition=text("partition"),
            nodes=text("nodelist"),
            idle_tail=length("idletail"),
            gpus_used=job_cells.number(cells["gpusused"], "gpus_used") if cells.get("gpusused") else None,
            eligible=eligible if eligible is not None and eligible > submit else None,
            account=text("account"),
            cluster=text("cluster"),
            state=text("state"),
            shared_as=shared_as,
            unfinished=unfinished,
            uncounted=0.0 if start is None or end is None else max(0.0, end - start - duration),
        )
        if not self.times.is_in_doubt and (reason := self._impossible(run, end, is_sacct)):
            raise LeftOut(reason)
        return run._replace(submit=start) if start is not None and start < submit else run

    def _gpus(self, cells: Cells) -> job_cells.Gpus:
        if "gpus" in cells:
            share = job_cells.number(cells["gpumilli"], "gpu_milli") / 1000 if "gpumilli" in cells else 1
            return job_cells.Gpus(job_cells.number(cells["gpus"], "gpus") * share)
        found = job_cells.gpus_in(cells.get("alloctres", ""), self._shares)
        return found if found.number else job_cells.gpus_in(cells.get("allocgres", ""), self._shares)

    def _impossible(self, run: JobRun, end: float | None, is_sacct: bool) -> str:
        began = run.began
        if is_sacct and not _BEFORE_SLURM < min(run.submit, began) <= max(began, end or 0) < self._now + DAY:
            return "with a time in the future, or before Slurm was written"
        # Read in the wrong zone, a change of the clocks moves the end by an hour.
        if run.duration < 0 or (end is not None and end < began - HOUR):
            return "that ended before they started" + _ZONE_HINT * (-HOUR <= run.duration < 0)
        if began < run.submit - _SKEW_SECONDS:
            return "that started before they were submitted" + _ZONE_HINT * (run.submit - began <= HOUR)
        if max(run.duration, began - run.submit) > _LONGEST_SECONDS:
            return "that ran or waited for over five years"
        if is_sacct and end is not None and run.duration > end - began + HOUR + _SKEW_SECONDS:
            return "that ran for longer than from their start to their end"
        if run.unfinished and run.limit and run.duration > 2 * run.limit + DAY:
            return "still running long past their time limit (see sacctmgr show runawayjobs)"
        return "with over a million GPUs" if run.gpus > _MOST_GPUS else ""


def _limit(cells: Cells, length: Callable[[str], float | None]) -> float | None:
    if cells.get("timelimitraw", "").isdecimal():
        return 60 * float(cells["timelimitraw"])
    return length("timelimit") if cells.get("timelimit", "")[:1].isdecimal() else None
