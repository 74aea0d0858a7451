"""`gpuledger policy`."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.analysis.policy import record
from gpuledger.analysis.policy.decision import WARNING
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.text import counted
from gpuledger.common.units import Column
from gpuledger.documents import policy_sentences
from gpuledger.history.policy_records import Pending
from gpuledger.inputs.times import Clock
from gpuledger.settings.policy import ACTIONS

Row = dict[str, Any]
_SUBCOMMANDS = {
    "replay": "show what the policy would have done in the past, at several thresholds",
    "log": "show what it has decided, and why",
    "status": "show whether it is at work, and which jobs it has warned",
    "pause": "stop all warnings and cancellations",
    "resume": "go on after a pause, or after the breaker",
}
_MOST_ROWS = 50
_THRESHOLDS = (
    Column("mark", "Times"),
    Column("warn_after_seconds", "Warn after", units.duration),
    Column("cancel_after_seconds", "Cancel after", units.duration),
    Column("warned", "Jobs warned", "{:,}".format),
    Column("users_warned", "Users", "{:,}".format),
    Column("cancelled", "Cancelled", "{:,}".format),
    Column("won_hours", "GPU-hours won", units.amount),
    Column("went_back_to_work", "Went back to work", "{:,}".format),
    Column("later_busy_hours", "Their later work, h", units.amount),
    Column("breaker_trips", "Breaker trips", "{:,}".format),
)
_JOBS = (
    Column("job", "Job"),
    Column("user", "User"),
    Column("rule", "Rule"),
    Column("warned", "Warned"),
    Column("cancelled", "Cancelled"),
    Column("won_hours", "Held after, h", units.amount),
    Column("then", "Then"),
)
_LOG = (Column("when", "When"), Column("action", "Action"), Column("text", "What"))


def configure(parser: argparse.ArgumentParser) -> None:
    subcommands, of = parser.add_subparsers(metavar="SUBCOMMAND", required=True), {}
    for name, summary in _SUBCOMMANDS.items():
        of[name] = own = subcommands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(subcommand=name, parser=own)
    of["replay"].add_argument(
        "--compare",
        action="extend",
        nargs="+",
        default=[],
        metavar="WARN/CANCEL",
        help="other thresholds, as in 30m/1h 2h/4h (default: half and double those of site.yml)",
    )
    for name in (*record.FILTER_FIELDS, "job"):
        of["log"].add_argument(f"--{name}", action="append", metavar="ID" if name == "job" else "NAME")
    of["pause"].add_argument("--reason", default="", metavar="TEXT", help="for the other admins")
    for name, since in (("replay", "30d"), ("log", "30d")):
        sources.add_period(of[name], since)
        of[name].add_argument(
            "--limit", type=arguments.whole_number, metavar="N", help=f"rows of a table ({_MOST_ROWS})"
        )
    sources.add_source(of["replay"])
    for name in ("log", "status", "pause", "resume"):
        sources.add_hub(of[name], with_cluster=name in ("log", "status"))
    for name in ("replay", "log", "status"):
        printing.add_format(of[name])


def run(options: argparse.Namespace) -> None:
    books = sources.connect(options) if options.subcommand == "replay" else sources.connect_to_hub(options)
    if options.subcommand == "replay":
        found = books.policy_replay(since=options.since, until=options.until, compare=options.compare)
        _print(options, found, _replay(found, books.clock(), options.limit or _MOST_ROWS), record.REPLAY_FIELDS)
    elif options.subcommand == "log":
        found = books.policy_log(
            **{name: getattr(options, name) for name in ("since", "until", "job", *record.FILTER_FIELDS)}
        )
        _print(options, found, _log(found, books.clock(), options.limit or _MOST_ROWS), record.ROW_FIELDS)
    elif options.subcommand == "status":
        found = books.policy_log(since="1s")
        shown = {name: found[name] for name in ("mode", "paused", "trouble")} | {"rows": found["pending"]}
        _print(options, shown, _status(found, books.clock()), Pending._fields)
    else:
        found = books.pause_policy(options.reason) if options.subcommand == "pause" else books.resume_policy()
        printing.show(policy_sentences.of_state(found))


def _print(options: argparse.Namespace, document: Row, parts: Iterator[RenderableType], fields: Iterable[str]) -> None:
    if options.format == "csv":
        printing.print_notes(*document.get("notes", ()))
        document = document | {"rows": [{k: v for k, v in row.items() if k != "evidence"} for row in document["rows"]]}
    printing.print_result(options.format, document, lambda: list(parts), (key for key in fields if key != "evidence"))


def _status(found: Row, clock: Clock) -> Iterator[RenderableType]:
    yield policy_sentences.of_state(found)
    for each in found["pending"]:
        yield f"Job {each['job']} of {each['user']} {policy_sentences.of_pending(each, clock, found['paused'])}"


def _log(found: Row, clock: Clock, limit: int) -> Iterator[RenderableType]:
    rows = [
        row
        | {"when": policy_sentences.shown(row["at"], clock), "text": policy_sentences.of_entry(record.as_entry(row))}
        for row in found["rows"][-limit:]
    ]
    yield f"The policy's record, {found['period']}"
    yield printing.table(_LOG, rows, ["action"]) if rows else "It has nothing in this period."
    if len(found["rows"]) > limit:
        yield f"These are the last {limit:,} of {len(found['rows']):,}. Give --limit, or --format json."
    yield from policy_sentences.of_summary(found["summary"])
    yield policy_sentences.of_state(found)


def _replay(found: Row, clock: Clock, limit: int) -> Iterator[RenderableType]:
    yield f"What the policy would have done, {found['period']}{', simulated data' * found['simulated']}"
    compared = [row | {"mark": "yours" if row["is_the_sites"] else ""} for row in found["thresholds"]]
    yield printing.table(_THRESHOLDS, compared, ["users_warned", "breaker_trips", "later_busy_hours"])
    jobs: dict[tuple[str, ...], Row] = {}
    for row in (row for row in found["rows"] if row["action"] in (WARNING, *ACTIONS)):
        job = jobs.setdefault((row["cluster"], row["jobid"], row["user"]), {"cancelled": None, "then": ""})
        when = policy_sentences.shown(row["at"], clock)
        job |= row | {"warned" if row["action"] == WARNING else "cancelled": when}
        if row["went_back_to_work"]:
            job["then"] = f"worked {units.duration(3600 * row['later_busy_hours'])} more"
    yield ""
    yield "With your times:"
    worst = sorted(jobs.values(), key=lambda job: (not job["then"], -(job["won_hours"] or 0)))
    yield printing.table(_JOBS, worst[:limit], ["rule", "warned"]) if jobs else "No job would have been warned."
    if len(jobs) > limit:
        yield f"These are {limit:,} of {counted(len(jobs), 'job')}. Give --limit, or --format csv."
    yield ""
    yield from found["notes"]
