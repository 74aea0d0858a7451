"""`gpuledger job`."""

import argparse
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.console import RenderableType

from gpuledger import units
from gpuledger.analysis.job_story import Devices, Story
from gpuledger.analysis.totals import jobs_of
from gpuledger.cli import printing, sources
from gpuledger.errors import Problem
from gpuledger.history.records import History, JobHistory, Use
from gpuledger.times import Clock, Period
from gpuledger.units import Column

SEARCHED = "2y"
_EDGE_SECONDS = 45
_MOST_GPUS, _MOST_STRETCHES, _MOST_TOLD_IN_FULL = 16, 4, 3
_HOURS = [
    Column(f"{s}_hours", s.capitalize(), lambda hours: units.duration(round(hours * 3600)))
    for s in ("busy", "idle", "dormant")
]
_GPUS = [
    Column("gpu", "GPU"),
    Column("activity", "Activity", units.sparkline),
    *_HOURS,
    Column("peak_memory_bytes", "Peak memory", units.size),
    Column("energy_kwh", "kWh", units.amount),
    Column("source", "Known by"),
]
_TASKS = [
    Column("job", "Job"),
    Column("user", "User"),
    Column("gpus_allocated", "GPUs", str),
    *_HOURS,
    Column("kinds", "Findings"),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a job, an array, or its task as 123_4 or 123[4]")
    parser.add_argument("--user", help="where several users have had a job of that ID")
    sources.add_source(parser)
    sources.add_period(parser, SEARCHED)
    printing.add_format(parser)


def find(history: History, typed: str, period: Period, clock: Clock) -> tuple[JobHistory, list[list[Use]], Devices]:
    """The history, each job's stretches, and the devices of its time."""
    typed = typed.strip()
    task = re.sub(r"^(\d+)_?\[(\d+)\]$", r"\1_\2", typed)
    for spelling in dict.fromkeys((typed, task, re.sub(r"^(\d+(?:_\d+)?)\.(\d+|batch|extern)$", r"\1", typed))):
        if spelling and (found := history.job(spelling, period)).stretches:
            life = Period(min(use.since for use in found.stretches), max(use.until for use in found.stretches))
            jobs = list(jobs_of(sorted(found.stretches, key=lambda use: use.jobid)))
            return found, jobs, {(device.uuid, device.mig): device for device in history.devices(life)}
    raise Problem(f"{history.name} has no job {typed!r:.100} that held a GPU from {clock.describe(period)}")


def run(options: argparse.Namespace) -> None:
    site, clock = sources.site(options), sources.clock(options)
    period = sources.period(options, clock)
    found, jobs, devices = find(sources.history(options, site), options.id, period, clock)
    stories: list[dict[str, Any]] = []
    for stretches in jobs:
        name = stretches[0][:3]
        faults, running = [fault for fault in found.faults if fault.job == name], name in found.running
        if options.user in (None, stretches[0].user):
            story = Story(stretches, devices, site, clock)
            margin = _EDGE_SECONDS + story.life.seconds / 500
            cut = story.life.since < period.since + margin or (
                options.until != "now" and story.life.until > period.until - margin
            )
            stories.append(story.document(faults, running) | {"reaches_the_periods_edge": cut})
    if not stories:
        raise Problem(f"no job {options.id} belongs to {options.user}")
    document = stories[0] if len(stories) == 1 else {"jobs": stories, "rows": [r for s in stories for r in s["rows"]]}
    printing.print_result(options.format, document, lambda: _told(stories, clock))


def _told(stories: list[dict[str, Any]], clock: Clock) -> list[RenderableType]:
    if len(stories) > _MOST_TOLD_IN_FULL:
        rows = [
            story | {"kinds": ", ".join(f["kind"].replace("_", " ") for f in story["findings"])} for story in stories
        ]
        return [printing.table(_TASKS, rows), "Give one task's ID for its details."]
    return [part for story in stories for part in (*_in_full(story, clock), "")][:-1]


def _in_full(story: dict[str, Any], clock: Clock) -> Iterator[RenderableType]:
    about = ", ".join(filter(None, (story[key] for key in ("app", "account", "partition", "cluster"))))
    simulated = ", simulated data" if story["simulated"] else ""
    yield f"Job {story['job']} of {story['user']}" + (f" ({about})" if about else "") + simulated
    busy = "" if story["efficiency"] is None else f", {units.percent(story['efficiency'])} busy"
    state = ", still running" if story["running"] else ""
    yield f"{story['period']}{state}: {units.amount(story['allocated_hours'])} GPU-hours{busy}"
    if story["reaches_the_periods_edge"]:
        yield "All of this is about the part within --since and --until. Leave them out to see the whole job."
    rows = story["rows"]
    if len(rows) > _MOST_GPUS:
        rows = sorted(rows, key=lambda row: row["busy_hours"])[:_MOST_GPUS]
        yield f"The {_MOST_GPUS} least busy of its {len(story['rows'])} GPUs; --format csv has all:"
    yield printing.table(_GPUS, rows, spare=("energy_kwh", "dormant_hours", "peak_memory_bytes"))
    dormant: dict[str, list[str]] = {}
    for row in rows:
        for stretch in row["dormant_stretches"]:
            period = Period(*(datetime.fromisoformat(edge).timestamp() for edge in stretch.split("/")))
            dormant.setdefault(clock.describe(period), []).append(row["gpu"])
    for when, places in list(dormant.items())[-_MOST_STRETCHES:]:
        yield f"Dormant {when}: {', '.join(places)}"
    if len(dormant) > _MOST_STRETCHES:
        yield f"--format json has {len(dormant) - _MOST_STRETCHES} more dormant stretches."
    yield from [f"* {finding['text']}" for finding in story["findings"]] or ["* Nothing stands out."]
