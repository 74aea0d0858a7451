"""The page at `/`: each GPU, who holds it, and its recent activity. No script, and nothing to fetch."""

import os
import time
from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise

from gpuledger import __version__
from gpuledger.common import units
from gpuledger.definitions import idle
from gpuledger.devices.sensors import Sensor, SensorValues
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS, RECOVERY_ACTIONS
from gpuledger.jobs.records import BLIND_SPOTS, JobKey
from gpuledger.ledger.accounts import SECOND, GpuAccount, Holding, States
from gpuledger.outputs.snapshot import Snapshot, granted_holder

_MEANINGS = {
    "busy": "held, a kernel runs",
    "idle": "held, none runs",
    "unmeasured": "held, no reading",
    "stray": "not held, a kernel runs",
    "free": "not held",
    "unknown": "no reading",
}

with open(os.path.join(os.path.dirname(__file__), "status_page.css"), encoding="utf-8") as _sheet:
    _STYLE = _sheet.read() + "".join(f".{state}{{--state:{c}}}" for state, c in units.STATE_COLOURS.items())


def render(snapshot: Snapshot) -> str:
    holders = snapshot.holders()
    gpus = snapshot.gpus()
    cards = "".join(
        _card(snapshot, gpu, {mig: held for (uuid, mig), held in holders.items() if uuid == gpu.card.uuid})
        for gpu in gpus
    )
    notices = "".join(f'<p class="notice">{escape(text)}</p>' for text in _notices(snapshot))
    legend = "".join(f'<li class="{state}"><b>{state}</b> {meaning}</li>' for state, meaning in _MEANINGS.items())
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(snapshot.wall))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="10"><link rel="icon" href="data:,">
<title>{escape(snapshot.node)} · gpuledger</title><style>{_STYLE}</style></head><body>
<header><h1>{escape(snapshot.node)}</h1>
<p>{len({uuid for uuid, _ in holders})} of {len(gpus)} GPUs held · {when}</p></header>
{notices}<main>{cards}</main>
<footer><ul>{legend}</ul><p>gpuledger {__version__} · <a href="metrics">metrics</a></p></footer></body></html>
"""


def _notices(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.simulated:
        yield "Simulated data: these GPUs, jobs and users do not exist."
    for name, collector in snapshot.collectors.items():
        if collector.error:
            yield f"{name.capitalize()}: {collector.error}"
    for spot in snapshot.blind_spots:
        yield f"gpuledger {BLIND_SPOTS[spot]}."


def _card(snapshot: Snapshot, gpu: GpuAccount, holders: dict[str, dict[JobKey, Holding]]) -> str:
    card, reading = gpu.card, snapshot.readings.get(gpu.card.uuid)
    totals = (*snapshot.recent.get(card.uuid, ()), gpu.states)
    lately = gpu.states.since(totals[max(0, len(totals) - 3)])
    if holders:
        state = "unmeasured" if not (reading and lately.busy + lately.idle) else "busy" if lately.busy else "idle"
    else:
        state = "unknown" if reading is None or lately.unknown > lately.free else "stray" if lately.stray else "free"
    rows = "".join(_holder(snapshot, key, held, mig) for mig, held in sorted(holders.items()) for key in sorted(held))
    facts = " · ".join(_facts(reading.values)) if reading else "This card cannot be read."
    faults = "".join(f" <mark>{fault}</mark>" for fault in _faults(snapshot, card.uuid))
    return (
        f"<section><h2>GPU {card.gpu} <small>{escape(card.model)}</small>"
        f'<span class="badge {state}">{state}</span></h2>'
        f'<p class="facts">{facts}{faults}</p>{_plot(totals)}<ul>{rows or "<li>Held by nobody</li>"}</ul></section>'
    )


def _facts(values: SensorValues) -> Iterator[str]:
    if (busy := values.get((Sensor.UTILIZATION,))) is not None:
        yield f"{busy:.0%} busy"
    used, total = values.get((Sensor.MEMORY_USED,)), values.get((Sensor.MEMORY_TOTAL,))
    if used is not None and total:
        yield f"{units.size(used)} of {units.size(total)}"
    for name, unit in ((Sensor.POWER, "W"), (Sensor.TEMPERATURE, "°C")):
        if (name,) in values:
            yield f"{values[name,]:.0f} {unit}"


def _faults(snapshot: Snapshot, uuid: str) -> Iterator[str]:
    reading, health = snapshot.readings.get(uuid), snapshot.accounts.health.get(uuid)
    if reading and reading.faulty:
        action = int(reading.values.get((Sensor.RECOVERY_ACTION,), 0))
        yield f"faulty: {RECOVERY_ACTIONS.get(action, 'needs recovery') if action else 'memory errors'}"
    for xid in health.xids if health else ():
        if xid.code in HARDWARE_XIDS and snapshot.wall - xid.last < 86400:
            yield f"Xid {xid.code}: {HARDWARE_XIDS[xid.code]}"


def _holder(snapshot: Snapshot, key: JobKey, holders: dict[JobKey, Holding], mig: str) -> str:
    job, holding = snapshot.accounts.jobs[key].job, holders[key]
    usage = holding.usage
    name = "outside any scheduler" if job.scheduler == "none" else f"job {job.array_id or job.id}"
    details = [f"held {units.duration(max(0, holding.until - holding.since))}"]
    if (efficiency := idle.efficiency(usage.busy, usage.idle)) is not None:
        details.append(f"{efficiency:.0%} busy")
    if holding.memory_bytes:
        details.append(units.size(holding.memory_bytes))
    warning = ""
    if owner := granted_holder(key, holders):
        warning = f"on a GPU granted to job {owner[0]}"
    elif key in snapshot.suspended:
        warning = "suspended"
    elif idle.is_idle(holding.quiet / SECOND, idle.SHOWN_AFTER_SECONDS):
        warning = f"no kernel for {units.duration(holding.quiet / SECOND)}"
    about = " · ".join(filter(None, (name, job.app, mig and f"MIG instance {mig}")))
    return (
        f"<li><b>{escape(job.user)}</b> {escape(about)}<br><small>{' · '.join(details)}</small>"
        f"{warning and f' <mark>{escape(warning)}</mark>'}</li>"
    )


def _plot(totals: tuple[States, ...]) -> str:
    """A column for each step, as wide as it was long, with the states stacked in it."""
    steps = [step for step in (later.since(earlier) for earlier, later in pairwise(totals)) if any(step)]
    whole = sum(map(sum, steps))
    paths = dict.fromkeys(States._fields, "")
    left = 0.0
    for heights, alike in groupby(steps, key=lambda step: [round(100 * part / sum(step)) for part in step]):
        width, top = 1000 * sum(map(sum, alike)) / whole, 100
        for state, height in zip(States._fields, heights, strict=True):
            top -= height
            if height:
                paths[state] += f"M{left:.1f} {top}H{left + width:.1f}v{height}H{left:.1f}z"
        left += width
    shapes = "".join(f'<path class="{state}" d="{path}"/>' for state, path in paths.items() if path)
    ago = units.duration(whole / SECOND)
    return (
        f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="States in the last {ago}">'
        f'{shapes}</svg><p class="axis"><span>{ago} ago</span><span>now</span></p>'
    )
