"""Jobs from `sacct --parsable2`, or from a CSV with submit, duration and gpus."""

import re
from collections.abc import Mapping, Set
from datetime import datetime, tzinfo
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs import delimited, times

_EXPECTED = "submit, duration and gpus, or sacct's JobID, Start, End (or Elapsed) and AllocTRES"
_SYNONYMS = {"submittime": "submit", "durationseconds": "duration", "elapsedraw": "duration", "gpu": "gpus"}
_SYNONYMS |= {"creationtime": "submit", "scheduledtime": "start", "deletiontime": "end", "numgpu": "gpus"}
_NO_TIME = ("", "unknown", "none", "n/a")
_NUMBER = re.compile(r"\d{1,12}([.,]\d*)?([eE][+-]?\d\d?)?")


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


class JobFile(NamedTuple):
    jobs: list[JobRun]
    never_ran: int
    without_gpus: int


def _is_header(names: Set[str]) -> bool:
    names = {_SYNONYMS.get(name, name) for name in names}
    has_length = names & {"duration", "elapsed"} or {"start", "end"} <= names
    return bool(names & {"submit", "start"} and has_length and names & {"gpus", "alloctres", "allocgres"})


def _number(text: str, column: str) -> float:
    if not _NUMBER.fullmatch(text) or float(text.replace(",", ".")) > 1e12:
        raise ValueError(f"{column} must be a number of zero or more, not {text!r:.80}")
    if "," in text and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {column} {text} could mark thousands or decimals: leave it out")
    return float(text.replace(",", "."))


def _length(text: str, column: str) -> float:
    """Seconds, or sacct's [days-][hours:]minutes:seconds."""
    if match := re.fullmatch(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)", text):
        return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    return _number(text, column)


def _gpus(cells: Mapping[str, str]) -> float:
    if "gpus" in cells:
        share = _number(cells["gpumilli"], "gpu_milli") / 1000 if "gpumilli" in cells else 1
        return _number(cells["gpus"], "gpus") * share
    tres = cells.get("alloctres", cells.get("allocgres", "")).lower()
    counts = re.findall(r"(?:^|,)\s*(?:gres/)?gpu(:[^=,]+?)?[=:](\d{1,7})(?=,|$)", tres)
    # Typed GPUs are listed again in the plain count, where there is one.
    return float(sum([int(count) for kind, count in counts if not kind] or [int(count) for _, count in counts]))


class _Times:
    """Reads a file's times. Whether the day or the month leads is settled by those that leave no doubt."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self.day_first: bool | None = None
        self.doubt = ""

    def read(self, text: str, column: str) -> float | None:
        if _NUMBER.fullmatch(text) or text.startswith("-"):
            return _number(text, column)
        if text.lower() in _NO_TIME:
            return None
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._spelt_otherwise(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).timestamp()

    def _spelt_otherwise(self, text: str) -> datetime:
        both = times.readings(text, datetime(2000, 1, 1))
        if both[0] != both[1]:
            self.doubt = self.doubt or text
        elif (lead := re.match(r"(\d\d?)[./-]\d\d?[./-]", text)) and both[0].day != both[0].month:
            self.day_first = int(lead[1]) == both[0].day
        return both[bool(self.day_first)]


def read(path: str, zone: tzinfo, now: float) -> JobFile:
    """Steps are left out. Times with no offset are in `zone`."""
    clock = _Times(zone)
    jobs: list[JobRun | tuple[int, dict[str, str]]] = []
    never_ran = without_gpus = 0
    names: list[str] = []

    def parsed(number: int, cells: dict[str, str]) -> JobRun | None:
        try:
            return _job(cells, clock, now)
        except ValueError as error:
            raise Problem(f"{path}: line {number}: {error}") from error

    for number, row in delimited.rows(path, _is_header, _EXPECTED):
        names = names or [_SYNONYMS.get(name, name) for name in row]
        cells = dict(zip(names, row.values(), strict=False))
        if "gpus" not in cells and "." in cells.get("jobid", cells.get("jobidraw", "")):
            continue
        job = parsed(number, cells)
        never_ran += job is None
        without_gpus += bool(job and not job.gpus)
        if job and job.gpus:
            jobs.append((number, cells) if clock.doubt and clock.day_first is None else job)
    if clock.doubt and clock.day_first is None:
        raise Problem(f"{path}: {clock.doubt!r} could have the day or the month first: write the year first")
    settled = list(filter(None, (job if isinstance(job, JobRun) else parsed(*job) for job in jobs)))
    if all(40_000 < job.submit < 50_000 for job in settled) and any(job.submit % 0.5 for job in settled):
        raise Problem(
            f"{path}: submit times such as {settled[0].submit} look like a spreadsheet's days: save them as dates"
        )
    return JobFile(settled, never_ran, without_gpus)


def _job(cells: Mapping[str, str], clock: _Times, now: float) -> JobRun | None:
    """None for one that never ran."""
    submit, start, end = (clock.read(cells.get(name, ""), name) for name in ("submit", "start", "end"))
    if "start" in cells and start is None:
        return None
    if submit is None and (submit := start) is None:
        raise ValueError("it has no submit time")
    if text := cells.get("duration") or cells.get("elapsed"):
        duration = _length(text, "duration")
    elif start is not None and "end" in cells:
        duration = (max(start, now) if end is None else end) - start
        if duration < 0 and not (clock.doubt and clock.day_first is None):
            raise ValueError("it ends before it starts")
    else:
        raise ValueError("it has no duration")
    limit = None
    if cells.get("timelimitraw", "").isdecimal():
        limit = 60.0 * int(cells["timelimitraw"])
    elif ":" in cells.get("timelimit", ""):
        limit = _length(cells["timelimit"], "Timelimit")
    optional = [_number(cells[name], name) if cells.get(name) else None for name in ("idletail", "gpusused")]
    texts = (cells.get(name, "") for name in ("jobid", "jobidraw", "user", "partition", "nodelist"))
    return JobRun._make((submit, duration, _gpus(cells), start, limit, *texts, *optional))
