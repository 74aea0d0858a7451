"""Who is on which GPU now, as `top` shows it."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.definitions import idle
from gpuledger.history.records import DeviceStatus


def _state(status: DeviceStatus) -> str:
    if not status.jobid:
        return "unknown" if not status.up else "stray" if status.utilization else "free"
    if not status.up or status.efficiency is None:
        return "unmeasured"
    return "idle" if status.utilization == 0 or _has_long_been_idle(status) else "busy"


def _has_long_been_idle(status: DeviceStatus) -> bool:
    """Quiet time stands still while a job is suspended or its card is faulty."""
    return status.efficiency == 0 or idle.is_idle(status.quiet_seconds, idle.SHOWN_AFTER_SECONDS)


def document(devices: Iterable[DeviceStatus], only_user: str | None) -> dict[str, Any]:
    statuses = sorted(devices, key=lambda status: (status.device.node, status.device.gpu, status.device.mig.zfill(3)))
    if not any(status.up or status.jobid for status in statuses):
        raise Problem("no GPU has a current reading: the daemon is not running or scraped, or the driver fails")
    rows, sharers = [], Counter(status.device for status in statuses)
    users: dict[str, dict[str, Any]] = {}
    for status in statuses if only_user is None else [status for status in statuses if status.user == only_user]:
        device, state = status.device, _state(status)
        row = {
            "device": f"{device.gpu}/{device.mig}".rstrip("/"),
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
    }
