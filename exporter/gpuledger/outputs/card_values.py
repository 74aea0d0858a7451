"""All that is known of one card under one set of keys, for the outputs that are tables of other tools' names."""

from gpuledger.devices.records import NVIDIA, Reading
from gpuledger.outputs.sensor_names import by_metric
from gpuledger.outputs.snapshot import Snapshot

Key = tuple[str, ...]
MIB = 1 << 20


def key(text: str) -> Key:
    """A table's spelling of a key: a metric's name after `gpuledger_` or an extra's, and its label's value."""
    return tuple(text.split())


def card_values(snapshot: Snapshot, reading: Reading) -> dict[Key, float]:
    uuid = reading.card.uuid
    found = by_metric(reading.values) | {
        (name,): value for name, value in reading.extras.items() if not isinstance(value, str)
    }
    if (millijoules := snapshot.accounts.gpus[uuid].meter.energy) is not None:
        found["gpu_energy_joules_total",] = millijoules / 1000
    if health := snapshot.accounts.health.get(uuid):
        found |= {counter.key: counter.total for counter in health.tallies}
        if reading.card.vendor == NVIDIA:
            found["last_xid",] = max(health.xids, key=lambda xid: xid.last).code if health.xids else 0
    for level, own in (("gpu", ()), *(("mig", (instance.id,)) for instance in reading.card.instances)):
        used, total = (found.get((f"{level}_memory_{part}_bytes", *own)) for part in ("used", "total"))
        if used is not None and total is not None:
            taken = used + found.get((f"{level}_memory_reserved_bytes",), 0)
            for part, size in (("taken", taken), ("free", max(0, total - taken))):
                key = f"{level}_memory_{part}_bytes", *own
                found[key] = size
    return found
