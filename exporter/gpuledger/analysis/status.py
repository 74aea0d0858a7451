"""Who is on which GPU now, as `top` shows it."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.definitions import idle
from gpuledger.history.records import DeviceStatus


def _known(status: DeviceStatus) -> DeviceStatus:
    """Without the figures that rest on no measurement."""
    is_measured = status.up and status.is_measured and status.is_holder_known
    # With no utilization only a job's pauses are measured, which would make it 0% busy.
    has_no_gauge = status.utilization is None and (status.device.mig or not is_measured)
    if has_no_gauge and status.efficiency == 0 and status.unmeasured_seconds:
        status = status._replace(efficiency=None)
    return status._replace(is_measured=is_measured, quiet_seconds=status.quiet_seconds if is_measured else None)


def _state(status: DeviceStatus) -> str:
    if not status.jobid:
        return "unknown" if not (status.up and status.is_holder_known) else "stray" if status.utilization else "free"
    if not status.is_measured or (status.efficiency is None and not status.quiet_seconds):
        return "unmeasured"
    # The job's own quiet time comes first, since the card's utilization may be another job's.
    work = status.efficiency if status.utilization is None else status.utilization
    return "idle" if status.quiet_seconds or work == 0 else "busy"


def _has_long_been_idle(status: DeviceStatus) -> bool:
    """Quiet time stands still while a job is suspended or its card is faulty."""
    return status.efficiency == 0 or idle.is_idle(status.quiet_seconds, idle.SHOWN_AFTER_SECONDS)


def _position(status: DeviceStatus) -> tuple[str, int, bool, str]:
    return status.device.node, status.device.gpu, not status.up, status.device.mig.zfill(3)


def document(devices: Iterable[DeviceStatus], only_user: str | None) -> dict[str, Any]:
    statuses = sorted(map(_known, devices), key=_position)
    if not any(status.up or status.jobid for status in statuses):
        raise Problem("no GPU has a current reading: the daemon is not running or scraped, or the driver fails")
    rows, sharers = [], Counter(status.device for status in statuses)
    readable = {(status.device.node, status.device.gpu) for status in statuses if status.up}
    users: dict[str, dict[str, Any]] = {}
    for status in statuses if only_user is None else [status for status in statuses if status.user == only_user]:
        device, state = status.device, _state(status)
        is_missing = not status.up and (device.node, device.gpu) in readable
        row = {
            "device": "missing" if is_missing else f"{device.gpu}/{device.mig}".rstrip("/"),
            "state": state,
            "job": status.array_id or status.jobid,
        }
        row |= {key: getattr(device, key) for key in ("node", "gpu", "uuid", "mig", "model")}
        figures = {key: value for key, value in status._asdict().items() if key != "device"}
        rows.append(row | figures | {"idle_seconds": status.quiet_seconds if state == "idle" else 0})
        if status.jobid:
            user = users.setdefault(status.user, {"user": status.user, "jobs": set(), "gpus": 0, "idle_gpus": 0})
            share = device.share / sharers[device]
            user["jobs"].add(status.jobid)
            user["gpus"] += share
            user["idle_gpus"] += share * (state == "idle" and _has_long_been_idle(status))
    ranked = sorted(users.values(), key=lambda user: (-user["idle_gpus"], -user["gpus"]))
    return {
        "time": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "simulated": any(status.device.simulated for status in statuses),
        "user": only_user,
        "rows": rows,
        "users": [user | {"jobs": len(user["jobs"])} for user in ranked],
        "holder_unknown_on": sorted({status.device.node for status in statuses if not status.is_holder_known}),
    }
