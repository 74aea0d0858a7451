"""Jobs from sacct, or from a CSV with submit, duration and gpus."""

from collections import Counter
from collections.abc import Container, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs import delimited, file_limits
from gpuledger.inputs.job_cells import GpuShares, OutOfRange
from gpuledger.inputs.job_records import COLUMNS, NEVER_RAN, NO_GPU, SYNONYMS, Cells, LeftOut, RecordReader
from gpuledger.inputs.job_records import JobRun as JobRun
from gpuledger.inputs.repeated_runs import each_run_once
from gpuledger.inputs.spelling import Incomplete

_EXPECTED = "submit, duration and gpus, or sacct's JobID, Start, End (or Elapsed) and AllocTRES"
_MOST_IN_DOUBT = 200_000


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
            until = "the file was written" if self.columns & {"duration", "elapsed"} else "the last time in the file"
            yield f"{unfinished:,} of the jobs had not ended, and count until {until}."

    def set_aside(self) -> dict[str, int]:
        return {reason: count for reason, count in self.left_out.items() if reason not in (NO_GPU, NEVER_RAN)}


def _lacking(names: Set[str]) -> list[str]:
    names = {SYNONYMS.get(name, name) for name in names}
    has_length = names & {"duration", "elapsed"} or {"start", "end"} <= names
    present = names & {"submit", "start"}, has_length, names & {"gpus", "alloctres", "allocgres"}
    is_sacct = "gpus" not in names and names & {"jobid", "jobidraw"}
    needed = ("Start", "End or Elapsed", "AllocTRES") if is_sacct else ("submit", "duration", "gpus")
    return [name for name, found in zip(needed, present, strict=True) if not found]


def read(path: str, zone: tzinfo, now: float) -> JobFile:
    """It has no way to tell of a record that `load` would set aside, so it refuses the file."""
    found = load(path, zone, now)
    for reason in found.set_aside():
        raise Problem(f"{path} has a record {reason}, {found.first_lines[reason]}")
    return JobFile(found.jobs, found.left_out[NEVER_RAN], found.left_out[NO_GPU])


def load(
    path: str, zone: tzinfo, now: float, shares: GpuShares | None = None, asked_about: Container[str] = ()
) -> Contents:
    """Steps are left out. Times with no offset are in `zone`."""
    file_limits.check(path)
    return _Loader(path, RecordReader(zone, now, shares or GpuShares()), asked_about).load()


class _Record(NamedTuple):
    line: int
    cells: Cells
    units: Cells
    is_sacct: bool


class _Loader:
    def __init__(self, path: str, reader: RecordReader, asked_about: Container[str]) -> None:
        self._path, self._reader, self._asked_about = path, reader, asked_about
        self._found, self._before_doubt = Contents(), 0
        self._pending: set[str] = set()
        """The IDs of jobs that had not started. A later part of the file may have their runs."""

    def load(self) -> Contents:
        path, found, times = self._path, self._found, self._reader.times
        in_doubt: list[_Record] = []
        for record in self._records():
            if self._take(record):
                continue
            # Dates such as 03/04/2026 wait for one that shows whether the day or the month leads.
            in_doubt.append(record)
            if len(in_doubt) > _MOST_IN_DOUBT:
                break
        if times.is_in_doubt:
            raise Problem(f"{path}: {times.doubt!r} could have the day or the month first: write the year first")
        if in_doubt:
            found.jobs, later = found.jobs[: self._before_doubt], found.jobs[self._before_doubt :]
            for record in in_doubt:
                self._take(record)
            found.jobs += later
        if found.set_aside() and not found.jobs:
            reason = max(found.set_aside(), key=found.left_out.__getitem__)
            raise Problem(f"{path} has no usable GPU job, only records {reason}, as {found.first_lines[reason]}")
        if all(40_000 < job.submit < 50_000 for job in found.jobs) and any(job.submit % 0.5 for job in found.jobs):
            days = found.jobs[0].submit
            raise Problem(f"{path}: submit times such as {days} look like a spreadsheet's days: save them as dates")
        return self._finished()

    def _rows(self) -> Iterator[delimited.Row]:
        lacking: list[list[str]] = []

        def is_header(names: Set[str]) -> bool:
            if 0 < len(absent := _lacking(names)) < 3 and not self._found.columns:
                lacking.append(absent)
            return not absent

        try:
            yield from delimited.table(self._path, is_header, _EXPECTED)
        except delimited.NoHeader as error:
            fewest: list[str] = min(lacking, key=len, default=[])
            hint = f"it lacks {', and '.join(fewest)}" if fewest else "for sacct, use -P without --noheader"
            raise Problem(f"{error}: {hint}") from error

    def _records(self) -> Iterator[_Record]:
        header, wanted, units, is_sacct = None, dict[str, int](), dict[str, str](), False
        for row in self._rows():
            if row.header is not header:
                header, is_sacct = row.header, row.header.is_sacct
                names = [SYNONYMS.get(name, name) for name in header.names]
                wanted = {name: column for column, name in enumerate(names) if name in COLUMNS}
                units = {name: header.units[header.names[column]] for name, column in wanted.items()}
                self._found.columns.update(wanted)
            if isinstance(row.cells, str):
                self._leave_out(row.line, {}, row.cells)
            else:
                yield _Record(row.line, {name: row.cells[at].strip() for name, at in wanted.items()}, units, is_sacct)
            if len(self._found.jobs) > file_limits.MAX_JOBS:
                raise file_limits.too_many_jobs(self._path)

    def _take(self, record: _Record) -> bool:
        """False if it has to wait until the order of day and month is known."""
        line, cells, units, is_sacct = record
        if is_sacct and _is_step(cells):
            if "duration" not in cells and "elapsed" not in cells:
                with suppress(ValueError, OverflowError):
                    self._reader.events(cells, units)  # it may be the file's latest time
            return True
        try:
            job = self._reader.run(cells, units, is_sacct)
            if self._reader.times.is_in_doubt:
                self._before_doubt = len(self._found.jobs)
                return False
            self._found.jobs.append(job)
        except LeftOut as reason:
            self._leave_out(line, cells, str(reason))
        except OutOfRange as error:
            self._leave_out(line, cells, "with an impossible number", f": {error}")
        except (ValueError, OverflowError) as error:
            # A site cannot mend sacct's records, but a file that someone made should be mended.
            if not is_sacct or isinstance(error, Incomplete):
                hint = "; run sacct with SLURM_TIME_FORMAT=standard" * is_sacct
                raise Problem(f"{self._path}: line {line}: {error}{hint}") from error
            self._leave_out(line, cells, "with a cell that cannot be read", f": {error}")
        return True

    def _leave_out(self, line: int, cells: Cells, reason: str, detail: str = "") -> None:
        found, ids = self._found, [cells[name] for name in ("jobid", "jobidraw") if cells.get(name)]
        if reason == NEVER_RAN and ids and len(self._pending) < file_limits.MAX_JOBS:
            if ids[0] in self._pending:
                return
            self._pending.add(ids[0])
        found.left_out[reason] += 1
        if reason not in found.first_lines:
            found.first_lines[reason] = f"in line {line}{detail}"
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
            found.jobs = each_run_once(jobs)
            found.repeats = len(jobs) - len(found.jobs)
        return found


def _is_step(cells: Cells) -> bool:
    if "jobid" in cells or "jobidraw" in cells:
        return "." in (cells.get("jobid") or cells.get("jobidraw", ""))
    # With no ID, a step shows by lacking what only jobs have.
    return any(cells.get(name) == "" for name in ("user", "partition", "timelimit", "timelimitraw"))
