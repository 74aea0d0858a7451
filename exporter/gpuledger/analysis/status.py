"""Who is on which GPU now, as `top` shows it."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from gpuledger.common.errors import Problem, UsageError
from gpuledger.definitions import idle
from gpuledger.history.records import DeviceStatus
from gpuledger.history.visibility import SOMEONE_ELSE

Row = dict[str, Any]
FILTERS = ("idle", "stuck")
SIGNS = {"stuck": "S", "idle": "I", "stray": "!", "unknown": "?", "unmeasured": "~"}
SIGNS |= {"busy": "#", "pausing": "-", "held": "o", "free": "."}
"""For a map that needs no colour. A card that is shared or split shows the first of these that any part of it is in."""


class CardState(NamedTuple):
    node: str
    gpu: int
    model: str
    state: str


def cards(rows: Iterable[Mapping[str, Any]]) -> list[CardState]:
    """Of a document's rows."""
    found = defaultdict(set)
    for row in rows:
        state = "pausing" if row["state"] == "idle" and not row["waste"] else row["state"]
        found[row["node"], row["gpu"], row["model"], row["uuid"]].add(state)
    return [CardState(*card[:3], next(state for state in SIGNS if state in own)) for card, own in found.items()]


def _natural(text: str) -> list[str]:
    """A key that puts node9 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _by(field: str, sign: int) -> Callable[[Row], Any]:
    """Rows without the figure come last, and after them those without a job."""
    return lambda row: (not row["jobid"], row[field] is None, sign * (row[field] or 0))


SORTS: dict[str, Callable[[Row], Any]] = {
    "node": lambda row: 0,
    "waste": lambda row: (not row["waste"], -row["idle_seconds"] - row["stuck_seconds"], not row["jobid"]),
    "idle": _by("idle_seconds", -1),
    "stuck": _by("stuck_seconds", -1),
    "user": lambda row: (not row["jobid"], _natural(row["user"].casefold()), _natural(row["job"])),
    "job": lambda row: (not row["jobid"], _natural(row["job"])),
    "utilization": _by("utilization", 1),
    "efficiency": _by("efficiency", 1),
    "memory": _by("memory_used_bytes", -1),
    "power": _by("power_watts", -1),
    "held": _by("held_seconds", -1),
}
"""What most needs a look comes first. Equal rows stay in the order of their nodes."""


def _known(status: DeviceStatus) -> DeviceStatus:
    """Without the figures that rest on no measurement."""
    is_measured = status.up and status.is_measured and status.is_holder_known
    # With no utilization only a job's pauses are measured, which would make it 0% busy.
    has_no_gauge = status.utilization is None and (status.device.mig or not is_measured)
    if has_no_gauge and status.efficiency == 0 and status.unmeasured_seconds:
        status = status._replace(efficiency=None)
    return status._replace(is_measured=is_measured, quiet_seconds=status.quiet_seconds if is_measured else None)


def _state(status: DeviceStatus) -> str:
    if status.jobid == SOMEONE_ELSE:
        return "held"
    if not status.jobid:
        return "unknown" if not (status.up and status.is_holder_known) else "stray" if status.utilization else "free"
    if not status.is_measured or (status.efficiency is None and not status.quiet_seconds):
        return "unmeasured"
    if status.stuck_seconds and not status.quiet_seconds:
        return "stuck"
    # The job's own quiet time comes first, since the card's utilization may be another job's.
    work = status.efficiency if status.utilization is None else status.utilization
    return "idle" if status.quiet_seconds or work == 0 else "busy"


def _has_long_been_idle(status: DeviceStatus) -> bool:
    """Quiet time stands still while a job is suspended or its card is faulty."""
    return status.efficiency == 0 or idle.is_idle(status.quiet_seconds, idle.SHOWN_AFTER_SECONDS)


def _position(status: DeviceStatus) -> tuple[list[str], int, bool, str]:
    return _natural(status.device.node), status.device.gpu, not status.up, status.device.mig.zfill(3)


def _row(status: DeviceStatus, is_missing: bool, sharers: int) -> Row:
    device, state = status.device, _state(status)
    row = {
        "device": "missing" if is_missing else f"{device.gpu}/{device.mig}".rstrip("/"),
        "state": state,
        "job": status.array_id or status.jobid,
    }
    row |= {key: getattr(device, key) for key in ("node", "gpu", "uuid", "mig", "model")}
    figures = {key: value for key, value in status._asdict().items() if key not in ("device", "stuck_seconds")}
    return {
        **row,
        **figures,
        "idle_seconds": status.quiet_seconds if state == "idle" else 0,
        "stuck_seconds": status.stuck_seconds if state == "stuck" else 0,
        "waste": state if state == "stuck" or (state == "idle" and _has_long_been_idle(status)) else "",
        "share": device.share / sharers,
    }


def _sums(rows: list[Row]) -> Row:
    wasted = {f"{kind}_gpus": sum(row["share"] for row in rows if row["waste"] == kind) for kind in FILTERS}
    return {"gpus": sum(row["share"] for row in rows)} | wasted


def _held_by(rows: list[Row], *keys: str) -> Iterable[list[Row]]:
    held = defaultdict(list)
    for row in (row for row in rows if row["jobid"] not in ("", SOMEONE_ELSE)):
        held[tuple(row[key] for key in keys)].append(row)
    return held.values()


def _users(rows: list[Row]) -> list[Row]:
    users = [
        {"user": held[0]["user"], "jobs": len({row["jobid"] for row in held})} | _sums(held)
        for held in _held_by(rows, "user")
    ]
    return sorted(users, key=lambda user: (-user["idle_gpus"] - user["stuck_gpus"], -user["gpus"]))


def _wasteful_jobs(rows: list[Row]) -> list[Row]:
    """Those whose present pauses and hangs have cost most come first."""
    jobs = []
    for held in _held_by(rows, "user", "jobid"):
        if wasted := [row for row in held if row["waste"]]:
            lengths = [row["idle_seconds"] + row["stuck_seconds"] for row in wasted]
            jobs.append(
                {key: held[0][key] for key in ("job", "user", "app")}
                | _sums(held)
                | {
                    "nodes": list(dict.fromkeys(row["node"] for row in wasted)),
                    "longest_seconds": max(lengths),
                    "wasted_hours": sum(row["share"] * each for row, each in zip(wasted, lengths, strict=True)) / 3600,
                }
            )
    return sorted(jobs, key=lambda job: -job["wasted_hours"])


def document(devices: Iterable[DeviceStatus], only_user: str | None) -> dict[str, Any]:
    statuses = sorted(map(_known, devices), key=_position)
    if not any(status.up or status.jobid for status in statuses):
        raise Problem("no GPU has a current reading: the daemon is not running or scraped, or the driver fails")
    sharers = Counter(status.device for status in statuses)
    readable = {(status.device.node, status.device.gpu) for status in statuses if status.up}
    rows = [
        _row(status, not status.up and (status.device.node, status.device.gpu) in readable, sharers[status.device])
        for status in statuses
        if only_user in (None, status.user)
    ]
    return {
        "time": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "simulated": any(status.device.simulated for status in statuses),
        "user": only_user,
        "rows": rows,
        "users": _users(rows),
        "wasteful_jobs": _wasteful_jobs(rows),
        "unjudged_gpus": sum(row["share"] for row in rows if row["state"] in ("unmeasured", "unknown")),
        "holder_unknown_on": sorted({status.device.node for status in statuses if not status.is_holder_known}),
        "notes": [],
    }


def select(whole: dict[str, Any], sort: str, only: str | Collection[str]) -> dict[str, Any]:
    """A `document` in that order, and with `only` those kinds of waste. Sums stay those of all of a holder's GPUs."""
    only = [only] if isinstance(only, str) else list(only)
    for given, known in (([sort], SORTS), (only, FILTERS)):
        if wrong := [name for name in given if name not in known]:
            raise UsageError(f"expected one of {', '.join(known)}, not {wrong[0]!r:.80}")
    rows = sorted((row for row in whole["rows"] if not only or row["waste"] in only), key=SORTS[sort])
    sums = {
        key: [each for each in whole[key] if not only or any(each[f"{kind}_gpus"] for kind in only)]
        for key in ("users", "wasteful_jobs")
    }
    return whole | sums | {"rows": rows, "sort": sort, "only": only}
