"""The names of the GPU exporter that Jobstats reads."""

from collections.abc import Iterator

from gpuledger.jobs.records import Job
from gpuledger.ledger.accounts import Holding
from gpuledger.outputs.card_values import Key, card_values
from gpuledger.outputs.families import Family
from gpuledger.outputs.masking import HIDDEN_UID
from gpuledger.outputs.samples import MetricSample
from gpuledger.outputs.snapshot import Snapshot

PREFIX = "nvidia_gpu_"
_OF_DEVICE = {
    "duty_cycle": ("gpu_utilization_ratio", "", 100),
    "graphics_util_percent": ("gpu_utilization_ratio", "mig_utilization_ratio", 1),
    "memory_used_bytes": ("gpu_memory_used_bytes", "mig_memory_used_bytes", 1),
    "memory_total_bytes": ("gpu_memory_total_bytes", "mig_memory_total_bytes", 1),
}
"""The card's figure, a MIG instance's, and the factor."""
_ONCE_A_CARD = {
    "power_usage_milliwatts": ("gpu_power_watts", 1000),
    "temperature_celsius": ("gpu_temperature_celsius", 1),
}
# Jobstats joins them on every label, so all have the same ones.
_LABELS = ("ordinal", "minor_number", "uuid", "name", "GPU_I_ID", "jobid", "userid")
FAMILIES = {
    **{name: Family(_LABELS, f"{row[0]} times {row[-1]}.") for name, row in (_OF_DEVICE | _ONCE_A_CARD).items()},
    "jobId": Family(_LABELS, "The job's number."),
    "jobUid": Family(_LABELS, "The uid of the job's user."),
}


def samples(snapshot: Snapshot) -> Iterator[MetricSample]:
    holders, jobs = snapshot.holders(), snapshot.accounts.jobs
    for uuid, reading in snapshot.readings.items():
        card, found = snapshot.accounts.gpus[uuid].card, card_values(snapshot, reading)
        minor = "" if card.minor is None else str(card.minor)
        once = {name: found[of,] * factor for name, (of, factor) in _ONCE_A_CARD.items() if (of,) in found}
        for mig, own_uuid in [(part.id, next(iter(part.uuids), uuid)) for part in card.instances] or [("", uuid)]:
            held = {jobs[key].job: holding for key, holding in holders.get((uuid, mig), {}).items()}
            scheduled: list[Job | None] = [job for job in held if job.scheduler != "none"]
            for job in scheduled or [None]:
                values = once | _of_device(found, mig, held[job] if job and len(held) > 1 else None)
                uid = str(job.uid) if job and job.uid != HIDDEN_UID else ""
                labels = (str(card.gpu), minor, own_uuid, card.model, mig, job.id if job else "", uid)
                numbers = {"jobId": labels[-2], "jobUid": uid}
                values |= {name: int(text) for name, text in numbers.items() if text.isdecimal()}
                yield from ((name, labels, round(value, 6)) for name, value in values.items())
                once = {}


def _of_device(found: dict[Key, float], mig: str, sharer: Holding | None) -> dict[str, float]:
    values = {}
    for name, (of_card, of_instance, factor) in _OF_DEVICE.items():
        source = (of_instance, mig) if mig else (of_card,)
        if source in found:
            values[name] = found[source] * factor
    if sharer and sharer.memory_bytes is not None:
        values["memory_used_bytes"] = sharer.memory_bytes
    return values
