"""The document of a measured run: a job's, with how the program ended."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuledger.devices.records import DeviceKey
from gpuledger.measure.session import End, Start


def document(
    job: dict[str, Any], sources: Mapping[DeviceKey, str], start: Start, end: End, notes: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    job = job if sources else _without_gpus(job)
    return job | {
        "rows": [row | {"source": sources[row["uuid"], row["mig"]]} for row in job["rows"]],
        "reaches_the_periods_edge": False,
        **outcome(start, end),
        "notes": [{"kind": kind, "text": text} for kind, text in notes],
    }


def outcome(start: Start, end: End) -> dict[str, Any]:
    """What is known even if nothing could be recorded."""
    return {
        "command": list(start.command),
        "exit_status": end.status if end.status >= 0 else None,
        "signal": -end.status if end.status < 0 else None,
        "elapsed_seconds": end.monotonic - start.monotonic,
        "cpu_seconds": end.resources.cpu_seconds,
    }


def _without_gpus(job: dict[str, Any]) -> dict[str, Any]:
    """Takes out the device that stood in for a GPU."""

    def emptied(figures: dict[str, Any]) -> dict[str, Any]:
        zeros = {key: 0 for key in figures if key.endswith("_hours") or key.startswith("gpus_")}
        return figures | zeros | dict.fromkeys(("efficiency", "peak_memory_bytes", "energy_kwh"))

    causes = [cause for cause in job["diagnosis"] if cause["kind"] == "out_of_memory"]
    runs = [emptied(run) for run in job["runs"]]
    return emptied(job) | {"runs": runs, "rows": [], "findings": [], "diagnosis": causes}
