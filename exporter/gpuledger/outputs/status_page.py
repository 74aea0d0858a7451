"""The page at `/`: each GPU, who holds it, and its recent activity. No script, and nothing to fetch.

It is written without jinja2, which would cost the daemon 1.4 MiB.
"""

import os
import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

from gpuledger import __version__
from gpuledger.common import units
from gpuledger.definitions import idle
from gpuledger.devices.records import AMD, Activity, Instance, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.devices.wording import kind_of_part
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS, RECOVERY_ACTIONS
from gpuledger.jobs.records import Job
from gpuledger.outputs import status_model
from gpuledger.outputs.snapshot import Snapshot
from gpuledger.outputs.status_model import CardView, DeviceView, HolderView
from gpuledger.outputs.status_notices import notices, timestamp
from gpuledger.outputs.status_plot import plot

_MEANINGS = {
    "busy": "held, at work",
    "idle": "held, no work",
    "unmeasured": "held, no reading",
    "stray": "not held, at work",
    "free": "not held",
    "unknown": "no reading, or holder not known",
}
_NOTABLE_GAP = 0.05
"""A lifetime efficiency passes over a smaller share of unmeasured time, as from a restart of the daemon."""

with open(os.path.join(os.path.dirname(__file__), "status_page.css"), encoding="utf-8") as _sheet:
    _STYLE = _sheet.read() + "".join(f".{state}{{--state:{c}}}" for state, c in units.STATE_COLOURS.items())


class Links(NamedTuple):
    metrics: str = "metrics"
    nodes: tuple[tuple[str, str], ...] = ()
    """The name and URL of each node that is served beside this one, and of this one."""


OWN_LINKS = Links()
"""Relative, so that they hold behind a proxy."""


def render(snapshot: Snapshot, links: Links = OWN_LINKS) -> str:
    snapshot = snapshot.current()
    cards = status_model.cards(snapshot)
    sections = "".join(_card(view, snapshot) for view in cards)
    troubles = "".join(f'<p class="notice">{_with_code(text)}</p>' for text in notices(snapshot))
    legend = "".join(f'<li class="{state}"><b>{state}</b> {meaning}</li>' for state, meaning in _MEANINGS.items())
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="10"><link rel="icon" href="data:,">
<title>{escape(snapshot.node)} · gpuledger</title><style>{_STYLE}</style></head><body>
<header><h1>{escape(snapshot.node)}</h1>
<p>{_line([*_summary(cards), timestamp(snapshot.wall)])}</p>{_navigation(snapshot.node, links)}</header>
{troubles}<main>{sections}</main>
<footer><ul>{legend}</ul>
<p>Lifetime efficiency is the share of a job's measured time on the device that was busy and not stuck.</p>
<p>gpuledger {__version__} · <a href="{escape(links.metrics)}">metrics</a></p></footer></body></html>
"""


def _line(parts: Iterable[str]) -> str:
    return " · ".join(f'<span class="part">{escape(part)}</span>' for part in parts if part)


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _badge(state: str) -> str:
    return f'<span class="badge {state}">{state}</span>'


def _navigation(node: str, links: Links) -> str:
    anchors = " ".join(
        f'<a href="{escape(url)}"{" aria-current=page" if name == node else ""}>{escape(name)}</a>'
        for name, url in links.nodes
    )
    return anchors and f"<nav>{anchors}</nav>"


def _summary(cards: list[CardView]) -> Iterator[str]:
    devices = [device for view in cards if not view.is_missing for device in view.devices]
    groups: dict[str, list[DeviceView]] = {"GPU": []}
    for device in devices:
        groups.setdefault(kind_of_part(device.instance.id) if device.instance else "GPU", []).append(device)
    for noun, group in groups.items():
        known = [device for device in group if not device.doubt]
        count = f"{len(group)} {noun}{'s' * (len(group) != 1)}"
        if known:
            rest = f", {len(group) - len(known)} with holder unknown" if len(known) < len(group) else ""
            yield f"{sum(bool(device.holders) for device in known)} of {count} held{rest}"
        elif group:
            yield f"{count}, holder unknown"
    if missing := sum(view.is_missing for view in cards):
        yield f"{missing} card{'s' * (missing > 1)} missing"
    if not cards:
        yield "No GPU has been read"


def _card(view: CardView, snapshot: Snapshot) -> str:
    card, reading, first = view.card, view.reading, view.devices[0]
    title = "Missing card" if view.is_missing else f"GPU {card.gpu}"
    facts = _line(_facts(reading)) if reading else "This card cannot be read."
    if reading and first.instance:
        badge, rows = "", "".join(_instance(each, each.instance, reading) for each in view.devices if each.instance)
    else:
        badge, rows = _badge(first.state), "" if view.is_missing and not first.holders else _holders(first)
    if view.spare_slices:
        spare = "Partitions that the driver does not list" if card.vendor == AMD else "MIG slices in no instance"
        rows += f"<li><small>{spare}: {view.spare_slices} of {card.slices}</small></li>"
    return (
        f"<section><h2>{title} <small>{escape(card.model)}</small> {badge}</h2>"
        f'<p class="identity">{_line((card.bus_id, card.uuid))}</p>'
        f'<p class="facts">{facts}</p>{"".join(_faults(view, snapshot))}'
        f"{plot(view.history, not snapshot.is_stale)}<ul>{rows}</ul></section>"
    )


def _facts(reading: Reading) -> Iterator[str]:
    values = reading.values
    if not reading.card.slices:
        yield _work(reading.activity.get("", Activity()))
    yield _memory(values.get((Sensor.MEMORY_USED,)), values.get((Sensor.MEMORY_TOTAL,)))
    for name, unit in ((Sensor.POWER, "W"), (Sensor.TEMPERATURE, "°C")):
        if (name,) in values:
            yield f"{values[name,]:.0f} {unit}"


def _work(activity: Activity) -> str:
    if (share := status_model.work(activity)) is None:
        return ""
    kernels = f" (kernels {_percent(activity.busy)})" if activity.busy is not None and activity.busy < share else ""
    return f"{_percent(share)} busy{kernels}"


def _percent(share: float) -> str:
    """A little work is not none."""
    return "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def _memory(used: float | None, total: float | None) -> str:
    if not total:
        return ""
    return units.size(total) if used is None else f"{units.size(used)} of {units.size(total)}"


def _faults(view: CardView, snapshot: Snapshot) -> Iterator[str]:
    if view.reading and view.reading.faulty:
        action = int(view.reading.values.get((Sensor.RECOVERY_ACTION,), 0))
        remedy = RECOVERY_ACTIONS.get(action, "needs recovery") if action else "memory errors"
        yield f'<p class="fault"><mark>faulty: {remedy}</mark></p>'
    for xid in view.xids:
        ago = "" if snapshot.is_stale or xid.at > snapshot.wall else f", {units.duration(snapshot.wall - xid.at)} ago"
        text = f"Xid {xid.code} ({HARDWARE_XIDS[xid.code]}) at {timestamp(xid.at)}{ago}"
        if xid.is_past:
            text = f"In the past: {text}"
        elif not (snapshot.released or snapshot.is_stale):  # else nothing tells whether it lasts
            text = f"<mark>{text}</mark>"
        yield f'<p class="fault">{text}</p>'


def _instance(device: DeviceView, instance: Instance, reading: Reading) -> str:
    size = instance.profile or f"{instance.slices} of {reading.card.slices} slices"
    used = reading.values.get((Sensor.INSTANCE_MEMORY_USED, instance.id))
    facts = size, _work(reading.activity.get(instance.id, Activity())), _memory(used, instance.memory_bytes)
    rows = f"<ul>{_holders(device)}</ul>" if device.holders or device.doubt else ""
    kind = kind_of_part(instance.id)
    return (
        f'<li class="instance"><h3>{kind[0].upper()}{kind[1:]} {escape(instance.id)} {_badge(device.state)}</h3>'
        f'<p class="facts">{_line(facts)}</p>{rows}</li>'
    )


def _holders(device: DeviceView) -> str:
    if device.doubt:
        last = "".join(f"<li><small>Last known: {_who(holder, device)}</small></li>" for holder in device.holders)
        return f"<li>Holder unknown: {device.doubt}</li>{last}"
    return "".join(_holder(holder, device) for holder in device.holders) or "<li>Held by nobody</li>"


def _holder(holder: HolderView, device: DeviceView) -> str:
    marks = "".join(f" <mark>{escape(text)}</mark>" for text in _warnings(holder))
    return f'<li class="holder">{_who(holder, device)}<br><small>{_line(_use(holder, device))}</small>{marks}</li>'


def _who(holder: HolderView, device: DeviceView) -> str:
    place = f"{kind_of_part(holder.mig)} {holder.mig}" if holder.mig and not device.instance else ""
    outside = "outside any scheduler" if holder.job.scheduler == "none" else ""
    return f"<b>{escape(holder.job.user)}</b> {_line((_name(holder.job), holder.job.app, outside, place))}"


def _name(job: Job) -> str:
    if job.scheduler != "none":
        return f"{'pod' if job.scheduler == 'kubernetes' else 'job'} {status_model.job_number(job)}"
    process = re.match(r"pid-(\d+)", job.id)
    return f"pid {process[1]}" if process else f"container {job.id}"


def _use(holder: HolderView, device: DeviceView) -> Iterator[str]:
    if holder.busy is not None:
        yield f"{_percent(holder.busy)} busy now"
    else:
        yield "no reading" if device.state == "unmeasured" else "no process now"
    if holder.memory_bytes:
        yield units.size(holder.memory_bytes)
    yield f"held {units.duration(holder.held_seconds)}"
    if holder.overall is not None:
        yield f"lifetime efficiency {_percent(holder.overall)}"
        if holder.unmeasured_share >= _NOTABLE_GAP:
            yield f"{holder.unmeasured_share:.0%} of its time unmeasured"


def _warnings(holder: HolderView) -> Iterator[str]:
    if holder.granted_to:
        yield f"on a GPU granted to {_name(holder.granted_to)}"
    if holder.suspended:
        yield "suspended"
    if holder.quiet_seconds and idle.is_idle(holder.quiet_seconds, idle.SHOWN_AFTER_SECONDS):
        yield f"no work for {units.duration(holder.quiet_seconds)}"
    if holder.stuck_seconds:
        yield f"probably stuck for {units.duration(holder.stuck_seconds)}"
