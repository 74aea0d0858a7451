"""Jobs from sacct, or from a CSV with submit, duration and gpus."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Set
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import groupby
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs import delimited
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.inputs.job_records import NEVER_RAN, NO_GPU, SYNONYMS, LeftOut, RecordReader
from gpuledger.inputs.job_records import JobRun as JobRun
from gpuledger.inputs.spelling import Incomplete

MAX_JOBS = 1_500_000
"""With GPUs. docs/whatif.md says how much memory they take."""
_EXPECTED = "submit, duration and gpus, or sacct's JobID, Start, End (or Elapsed) and AllocTRES"
_UNREADABLE = "with a cell that cannot be read"
_MOST_IN_DOUBT = 200_000
_SHORTER = "give a shorter period, or fewer partitions"


class JobFile(NamedTuple):
    jobs: list[JobRun]
    never_ran: int
    without_gpus: int


@dataclass
class Contents:
    jobs: list[JobRun] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """By the reason."""
    first_lines: dict[str, str] = field(default_factory=dict)
    """Where each reason was first met."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By job ID, for those that were asked about."""
    repeats: int = 0
    columns: set[str] = field(default_factory=set)
    latest: float = 0.0

    def notes(self) -> Iterator[str]:
        if self.left_out[NO_GPU] or self.left_out[NEVER_RAN]:
            yield f"Left out: {self.left_out[NO_GPU]:,} jobs {NO_GPU}, and {self.left_out[NEVER_RAN]:,} {NEVER_RAN}."
        for reason, count in self.set_aside().items():
            yield f"Set aside: {count:,} of the records, those {reason}. The first is {self.first_lines[reason]}."
        if self.repeats:
            yield f"{self.repeats:,} of the records repeat or continue another, and each run counts once."
        if unfinished := sum(bool(job.unfinished) for job in self.jobs):
            yield f"{unfinished:,} of the jobs had not ended, and count until the file was written."

    def set_aside(self) -> dict[str, int]:
        return {reason: count for reason, count in self.left_out.items() if reason not in (NO_GPU, NEVER_RAN)}


def _is_header(names: Set[str]) -> bool:
    names = {SYNONYMS.get(name, name) for name in names}
    has_length = names & {"duration", "elapsed"} or {"start", "end"} <= names
    return bool(names & {"submit", "start"} and has_length and names & {"gpus", "alloctres", "allocgres"})


def read(path: str, zone: tzinfo, now: float) -> JobFile:
    found = load(path, zone, now)
    return JobFile(found.jobs, found.left_out[NEVER_RAN], found.left_out[NO_GPU])


def load(
    path: str, zone: tzinfo, now: float, shares: GpuShares | None = None, asked_about: Container[str] = ()
) -> Contents:
    """Steps are left out. Times with no offset are in `zone`."""
    return _Loader(path, RecordReader(zone, now, shares or GpuShares()), asked_about).load()


class _Loader:
    def __init__(self, path: str, reader: RecordReader, asked_about: Container[str]) -> None:
        self._path, self._reader, self._asked_about = path, reader, asked_about
        self._found = Contents()
        self._pending: set[str] = set()
        """The IDs of jobs that had not started. A later part of the file may have their runs."""

    def load(self) -> Contents:
        path, found, times = self._path, self._found, self._reader.times
        if (lines := delimited.count_lines(path)) > delimited.MAX_LINES:
            raise Problem(f"{path} is past the limit of {delimited.MAX_LINES:,} lines: use sacct -X, or {_SHORTER}")
        in_doubt: list[delimited.Row] = []
        header, names, units, place = None, list[str](), dict[str, str](), 0
        for row in delimited.table(path, _is_header, _EXPECTED):
            if row.header is not header:
                header = row.header
                names, units = _columns(header)
                found.columns.update(names)
                if lines > MAX_JOBS + 100 and not header.is_sacct:
                    raise Problem(f"{path} is past the limit of {MAX_JOBS:,} jobs: {_SHORTER}")
            if not self._take(row, names, units):
                in_doubt.append(row)
                place = len(found.jobs)
            if len(found.jobs) > MAX_JOBS:
                raise Problem(f"{path} is past the limit of {MAX_JOBS:,} GPU jobs: {_SHORTER}")
            if len(in_doubt) > _MOST_IN_DOUBT:
                break
        if times.is_in_doubt:
            raise Problem(f"{path}: {times.doubt!r} could have the day or the month first: write the year first")
        found.jobs, later = found.jobs[:place], found.jobs[place:]
        for row in in_doubt:
            self._take(row, *_columns(row.header))
        found.jobs += later
        if found.set_aside() and not found.jobs:
            reason = max(found.set_aside(), key=found.left_out.__getitem__)
            raise Problem(f"{path} has no usable GPU job, only records {reason}, as {found.first_lines[reason]}")
        if all(40_000 < job.submit < 50_000 for job in found.jobs) and any(job.submit % 0.5 for job in found.jobs):
            days = found.jobs[0].submit
            raise Problem(f"{path}: submit times such as {days} look like a spreadsheet's days: save them as dates")
        return self._finished()

    def _take(self, row: delimited.Row, names: list[str], units: Mapping[str, str]) -> bool:
        """False if it has to wait until the order of day and month is known."""
        if isinstance(row.cells, str):
            self._leave_out(row, {}, row.cells)
            return True
        cells, is_sacct = dict(zip(names, map(str.strip, row.cells), strict=False)), row.header.is_sacct
        is_step = is_sacct and "." in (cells.get("jobid") or cells.get("jobidraw", ""))
        # With no ID, a step shows by what only jobs have.
        if is_sacct and not (cells.keys() & {"jobid", "jobidraw"}):
            own = [cells[name] for name in ("user", "partition", "timelimit", "timelimitraw") if name in cells]
            is_step = bool(own) and not all(own)
        try:
            if is_step:
                if "duration" not in cells and "elapsed" not in cells:
                    self._reader.events(cells, units, None)
                return True
            job = self._reader.run(cells, units, row.header)
            if self._reader.times.is_in_doubt:
                return False
            self._found.jobs.append(job)
        except LeftOut as reason:
            self._leave_out(row, cells, str(reason))
        except (ValueError, OverflowError) as error:
            # A site cannot mend sacct's records, but a file that someone made should be mended.
            if not is_sacct or isinstance(error, Incomplete):
                hint = "; run sacct with SLURM_TIME_FORMAT=standard" * is_sacct
                raise Problem(f"{self._path}: line {row.line}: {error}{hint}") from error
            if not is_step:
                self._leave_out(row, cells, _UNREADABLE, f": {error}")
        return True

    def _leave_out(self, row: delimited.Row, cells: Mapping[str, str], reason: str, detail: str = "") -> None:
        found, ids = self._found, [cells[name] for name in ("jobid", "jobidraw") if cells.get(name)]
        if reason == NEVER_RAN and ids and len(self._pending) < MAX_JOBS:
            if ids[0] in self._pending:
                return
            self._pending.add(ids[0])
        found.left_out[reason] += 1
        if reason not in found.first_lines:
            found.first_lines[reason] = f"in line {row.line}{detail}"
        for name in ids:
            if name in self._asked_about:
                found.reasons[name] = reason

    def _finished(self) -> Contents:
        found, jobs = self._found, self._found.jobs
        found.latest = latest = self._reader.latest
        for position, job in enumerate(jobs):
            if job.unfinished == "open":
                so_far = max(0.0, latest - job.began)
                jobs[position] = job._replace(duration=min(so_far, job.limit or so_far))
        if ran := self._pending and self._pending.intersection(job.jobid or job.raw_id for job in jobs):
            found.left_out[NEVER_RAN] -= len(ran)
        if found.columns & {"jobid", "jobidraw"} and found.columns & {"alloctres", "allocgres", "start"}:
            found.jobs = _each_run_once(jobs)
            found.repeats = len(jobs) - len(found.jobs)
        return found


def _columns(header: delimited.Header) -> tuple[list[str], dict[str, str]]:
    names = [SYNONYMS.get(name, name) for name in header.names]
    return names, {name: header.units[own] for name, own in zip(names, header.names, strict=True)}


def _each_run_once(jobs: list[JobRun]) -> list[JobRun]:
    """In files that were joined a run can stand twice, stand unfinished and then finished, or be cut by sacct -T."""

    def id_of(position: int) -> str:
        return jobs[position].jobid or jobs[position].raw_id

    kept: list[JobRun | None] = list(jobs)
    for name, same_id in groupby(sorted(range(len(jobs)), key=id_of), id_of):
        positions = list(same_id)
        if not name or len(positions) == 1:
            continue
        last: dict[tuple[str, str], int] = {}
        for position in sorted(positions, key=lambda position: jobs[position].began):
            job = jobs[position]
            earlier = last.setdefault((job.cluster, job.user), position)
            if earlier != position and (before := kept[earlier]) and (whole := _joined(before, job)):
                kept[earlier], kept[position] = whole, None
            else:
                last[job.cluster, job.user] = position
    return [job for job in kept if job]


def _joined(first: JobRun, second: JobRun) -> JobRun | None:
    """None if they are two runs."""
    if first.gpus != second.gpus or (first.nodes and second.nodes and first.nodes != second.nodes):
        return None
    if first.began == second.began:
        return max(first, second, key=lambda run: (not run.unfinished, run.duration))
    was_submitted_again = first.submit != second.submit and second.submit != second.began
    if was_submitted_again or second.began > first.began + first.duration + first.uncounted:
        return None
    length = max(first.duration * (not first.unfinished), second.began + second.duration - first.began)
    return first._replace(duration=length, unfinished=second.unfinished, state=second.state)
