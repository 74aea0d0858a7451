"""A card's energy over one interval."""

from gpuledger.devices.range_check import MAX_WATTS
from gpuledger.devices.records import Reading
from gpuledger.ledger.accounts import SECOND, Meter


def advance(meter: Meter, reading: Reading | None, elapsed: int, observed: bool) -> tuple[Meter, int, bool]:
    """The new meter, the millijoules that belong to this interval, and whether the counter was credible.

    After an outage the counter also covers time before the interval. The card gets all of that
    energy, and the interval's holders only its part.
    """
    age = meter.age + elapsed
    if reading is None:
        return meter._replace(age=age), 0, True
    counter, credible = reading.energy_millijoules, True
    if counter is not None and meter.counter is not None and counter >= meter.counter:
        added = counter - meter.counter
        credible = added <= MAX_WATTS * 1000 * (age / SECOND + 1)
        if credible:
            return Meter((meter.energy or 0) + added, counter), added * elapsed // age if age else 0, True
    if counter is None and reading.power_watts is None:
        return meter._replace(age=age), 0, True
    # No counter, or one that restarted with the driver: the power reading stands in.
    added = round((reading.power_watts or 0) * elapsed / 1000) if observed else 0
    return Meter((meter.energy or 0) + added, counter), added, credible
