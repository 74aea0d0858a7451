"""`gpuledger job`."""

import argparse
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding

from gpuledger.analysis.job_search import SEARCHED
from gpuledger.analysis.policy import record
from gpuledger.cli import printing, sources
from gpuledger.common import units
from gpuledger.common.units import Column
from gpuledger.documents import policy_sentences
from gpuledger.documents.diagnosis_sentences import headline, host_sentence, other_findings, slurm_sentence
from gpuledger.documents.report_sentences import held_shares
from gpuledger.inputs.times import Clock, Period

_MOST_GPUS, _MOST_RUNS, _MOST_STRETCHES, _MOST_SHOWN_IN_FULL = 16, 8, 4, 3
_HOURS = [
    Column(f"{s}_hours", s.capitalize(), lambda hours: units.duration(round(hours * 3600)))
    for s in ("busy", "idle", "unmeasured", "dormant")
]
_GPUS = [
    Column("gpu", "GPU"),
    Column("activity", "Activity", units.sparkline),
    *_HOURS,
    Column("peak_memory_bytes", "Peak memory", units.size),
    Column("energy_kwh", "kWh", units.amount),
    Column("source", "Known by"),
]
_RUNS = [
    Column("run", "Run", str),
    Column("period", "When"),
    Column("account", "Account"),
    Column("partition", "Partition"),
    Column("gpus_allocated", "GPUs", str),
    *_HOURS,
]
_TASKS = [
    Column("job", "Job"),
    Column("user", "User"),
    Column("gpus_allocated", "GPUs", str),
    *_HOURS,
    Column("kinds", "Findings"),
    Column("cause", "Likeliest cause"),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a job, an array, or its task as 123_4 or 123[4]")
    parser.add_argument("--user", help="where several users have had a job of that ID")
    sources.add_source(parser)
    sources.add_period(parser, SEARCHED)
    printing.add_format(parser)


def run(options: argparse.Namespace) -> None:
    books = sources.connect(options)
    document = books.job(options.id, user=options.user, since=options.since, until=options.until)
    printing.print_result(options.format, document, lambda: _lines(document.get("jobs", [document]), books.clock()))


def _table(columns: list[Column], rows: list[dict[str, Any]], spare: tuple[str, ...] = ()) -> RenderableType:
    has_unmeasured = any(row["unmeasured_hours"] for row in rows)
    return printing.table([c for c in columns if has_unmeasured or c.key != "unmeasured_hours"], rows, spare)


def _shares(job: dict[str, Any]) -> str:
    shares = held_shares(job)
    return ", ".join(f"{shares[state]} {state}" for state in (shares if "unmeasured" in shares else ["busy"]))


def _kinds(found: list[dict[str, Any]]) -> str:
    return ", ".join(each["kind"].replace("_", " ") for each in found)


def _lines(jobs: list[dict[str, Any]], clock: Clock) -> list[RenderableType]:
    if len(jobs) > _MOST_SHOWN_IN_FULL:
        rows = [job | {"kinds": _kinds(job["findings"]), "cause": _kinds(job["diagnosis"][:1])} for job in jobs]
        return [_table(_TASKS, rows), "Give one task's ID for its details."]
    return [part for job in jobs for part in (*_in_full(job, clock), "")][:-1]


def _in_full(job: dict[str, Any], clock: Clock) -> Iterator[RenderableType]:
    about = ", ".join(filter(None, (job[key] for key in ("app", "account", "partition", "cluster"))))
    simulated = ", simulated data" if job["simulated"] else ""
    yield f"Job {job['job']} of {job['user']}" + (f" ({about})" if about else "") + simulated
    state = ", still running" if job["running"] else ""
    yield f"{job['period']}{state}: {units.amount(job['allocated_hours'])} GPU-hours, {_shares(job)}"
    if job["state"]:
        yield slurm_sentence(job)
    yield from _of_the_policy(job["policy"], clock) if job["policy"] else ()
    if job["reaches_the_periods_edge"]:
        yield "All of this is about the part within --since and --until. Leave them out to see the whole job."
    rows = job["rows"]
    if len(runs := job["runs"]) > 1:
        yield f"It ran {len(runs)} times" + (
            f", of which the last {_MOST_RUNS} are shown:" if len(runs) > _MOST_RUNS else ":"
        )
        ending = [Column("state", "State")] if any(run["state"] for run in runs) else []
        yield _table(_RUNS + ending, runs[-_MOST_RUNS:], spare=("dormant_hours", "gpus_allocated", "account"))
        rows = [row | {"gpu": f"{row['gpu']}, run {row['run']}"} for row in rows if row["run"] > len(runs) - _MOST_RUNS]
    if len(rows) > _MOST_GPUS:
        rows = sorted(rows, key=lambda row: row["busy_hours"])[:_MOST_GPUS]
        yield f"The {_MOST_GPUS} least busy of its {len(job['rows'])} GPUs; --format csv has all:"
    yield _table(_GPUS, rows, spare=("energy_kwh", "dormant_hours", "peak_memory_bytes"))
    yield from below_the_table(job, rows, clock)


def _of_the_policy(found: dict[str, Any], clock: Clock) -> Iterator[str]:
    for row in found["rows"][-_MOST_STRETCHES:]:
        yield f"{policy_sentences.shown(row['at'], clock)}: {policy_sentences.of_entry(record.as_entry(row))}"
    yield from (f"It {policy_sentences.of_pending(each, clock, found['paused'])}" for each in found["pending"])


def below_the_table(job: dict[str, Any], rows: list[dict[str, Any]], clock: Clock) -> Iterator[RenderableType]:
    """The host, the dormant stretches of those rows, the diagnosis and the findings."""
    if job["host"]:
        yield host_sentence(job["host"])
    dormant: dict[str, list[str]] = {}
    for row in rows:
        for stretch in row["dormant_stretches"]:
            period = Period(*(datetime.fromisoformat(edge).timestamp() for edge in stretch.split("/")))
            dormant.setdefault(clock.describe(period), []).append(row["gpu"])
    for when, places in list(dormant.items())[-_MOST_STRETCHES:]:
        yield f"Dormant {when}: {', '.join(places)}"
    if len(dormant) > _MOST_STRETCHES:
        yield f"--format json has {len(dormant) - _MOST_STRETCHES} more dormant stretches."
    for number, cause in enumerate(job["diagnosis"], 1):
        yield f"{number}. {headline(cause)}"
        yield from (Padding.indent(printing.plain(text), 3) for text in (cause["evidence"], f"Try: {cause['advice']}"))
    yield from (f"* {text}" for text in other_findings(job))
    if not (job["diagnosis"] or job["findings"]):
        yield "* Nothing stands out."
