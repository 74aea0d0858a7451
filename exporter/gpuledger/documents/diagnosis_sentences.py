"""A job's diagnosis and its host's figures as sentences, for the terminal, pages and mail."""

from collections.abc import Mapping
from typing import Any

from gpuledger.analysis.diagnosis.wording import cores
from gpuledger.common.units import amount, duration, percent, size

_RESTATED = {
    "stuck": {"stuck"},
    "hardware_fault": {"hardware_fault"},
    "imbalance": {"straggler", "unused_gpus"},
    "partly_used": {"unused_gpus"},
}
"""Findings, and the causes that say the same better."""


def headline(cause: Mapping[str, Any]) -> str:
    """What happened, and its cost."""
    hours = cause["cost_gpu_hours"]
    if hours * 3600 < 0.5:
        return str(cause["text"])
    cost = f"{amount(hours)} GPU-hours" if hours >= 0.1 else f"{hours * 3600:.0f} GPU-seconds"
    return f"{cause['text']} That cost {'at most ' if cause['cost_is_upper_bound'] else ''}{cost}."


def other_findings(job: Mapping[str, Any]) -> list[str]:
    causes = {cause["kind"] for cause in job["diagnosis"]}
    return [finding["text"] for finding in job["findings"] if not _RESTATED.get(finding["kind"], set()) & causes]


def host_sentence(host: Mapping[str, Any]) -> str:
    """A figure that was not measured is left out."""
    nodes = len({row["node"] for row in host["nodes"]})
    parts = []
    if (busy := host["cores_busy"]) is not None:
        parts.append(f"{busy:.1f} of {cores(host['cores'])} busy" if host["cores"] else f"{cores(busy)} busy")
    if (peak := host["peak_memory_bytes"]) is not None:
        limit = f" of {size(host['memory_limit_bytes'])}" if host["memory_limit_bytes"] else ""
        parts.append(f"peak memory {size(peak)}{limit}" + (" on the fullest" if nodes > 1 else ""))
    if kills := host["oom_kills"]:
        parts.append(f"{kills} OOM kill{'s' * (kills > 1)}")
    parts += (f"{size(count)} {verb}" for verb in ("read", "written") if (count := host[f"{verb}_bytes"]) is not None)
    for key, what in (("cpu_wait", "a core"), ("memory_wait", "memory"), ("storage_wait", "storage")):
        if (host[key] or 0) >= 0.01:
            about = "about " if key == "storage_wait" and host["storage_wait_is_sampled"] else ""
            parts.append(f"waiting for {what} {about}{percent(host[key])}")
    return f"{'Host' if nodes == 1 else f'{nodes} hosts'}: {', '.join(parts) or 'not measured'}"


def slurm_sentence(job: Mapping[str, Any]) -> str:
    """Of a job, or of one of its runs, whose record the hub has."""
    status, _, signal = (job["exit_code"] or "").partition(":")
    told = (
        job["state"],
        status and (f"exit code {status}" if signal in ("", "0") else f"exit code {status}:{signal}"),
        None if job["wait_seconds"] is None else f"waited {duration(job['wait_seconds'])}",
        job["time_limit_seconds"] and f"time limit {duration(job['time_limit_seconds'])}",
        job["qos"] and f"QOS {job['qos']}",
    )
    return f"Slurm: {', '.join(filter(None, told))}"
