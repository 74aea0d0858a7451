"""Carries a card's error counters over driver reloads and restarts, and counts its Xids."""

from collections.abc import Mapping, Sequence

from gpuledger.devices.sensors import Sensor, SensorValues
from gpuledger.ledger.accounts import CarriedCounter, XidCount

COUNTER_NAMES = {
    Sensor.PCIE_REPLAYS: "gpu_pcie_replays_total",
    Sensor.ECC_ERRORS: "gpu_ecc_errors_total",
    Sensor.THROTTLED_TIME: "gpu_throttled_seconds_total",
}
"""What ledger.db calls the driver's running totals. They are published under the same names."""
MAX_XID_SERIES = 32
"""Of one card or one job. Past it, further codes are dropped."""


def named(totals: SensorValues) -> dict[tuple[str, ...], float]:
    return {(COUNTER_NAMES[key[0]], *key[1:]): total for key, total in totals.items()}


def carried(
    tallies: tuple[CarriedCounter, ...], counters: Mapping[tuple[str, ...], float]
) -> tuple[CarriedCounter, ...]:
    """A driver's counter that falls has restarted; its total then goes on from where it was."""
    known = {counter.key: counter for counter in tallies}
    for key, raw in counters.items():
        _, total, last = known.get(key, (key, 0, 0))
        if raw != last or key not in known:
            known[key] = CarriedCounter(key, total + max(0, raw - last), raw)
    return tuple(known.values())


def counted(counts: tuple[XidCount, ...], uuid: str, codes: Sequence[int], at: float) -> tuple[XidCount, ...]:
    known = {count[:2]: count for count in counts}
    for code in codes:
        if (uuid, code) in known:
            known[uuid, code] = XidCount(uuid, code, known[uuid, code].times + 1, at)
        elif len(known) < MAX_XID_SERIES:
            known[uuid, code] = XidCount(uuid, code, 1, at)
    return tuple(known.values())
