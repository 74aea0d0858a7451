"""A card's energy over one interval."""

from gpuledger.devices.range_check import MAX_WATTS
from gpuledger.devices.records import Reading
from gpuledger.ledger.accounts import SECOND, Meter

_MOST_AHEAD_MILLIJOULES = 20_000_000
"""How far the power readings can have carried the books past the counter: ten seconds of 2 kW."""


def advance(meter: Meter, reading: Reading | None, elapsed: int, observed: bool) -> tuple[Meter, int, bool]:
    """The new meter, the millijoules that belong to this interval, and whether the counter was credible.

    `meter.counter` is the value of the driver's counter up to which energy is booked. Where the power stands in for
    a reading of the counter it moves on too, so the next reading settles the difference and the total is the counter's.

    After an outage the counter also covers time before the interval. The card gets all of that
    energy, and the interval's holders only its part.
    """
    age = meter.age + elapsed
    if reading is None:
        return meter._replace(age=age), 0, True
    counter, booked, credible = reading.energy_millijoules, meter.counter, True
    if counter is not None and booked is not None:
        added = counter - booked
        credible = added <= MAX_WATTS * 1000 * (age / SECOND + 1)
        if added >= 0 and credible:
            return Meter((meter.energy or 0) + added, counter), added * elapsed // age if age else 0, True
        if 0 < -added <= min(_MOST_AHEAD_MILLIJOULES, counter):  # a counter that restarts falls further
            return meter._replace(age=0), 0, True
    if counter is None and reading.power_watts is None:
        return meter._replace(age=age), 0, True
    added = round((reading.power_watts or 0) * elapsed / 1000) if observed else 0
    if counter is None and booked is not None:
        return Meter((meter.energy or 0) + added, booked + added, meter.age if observed else age), added, True
    # The card has no counter, or one that has restarted with the driver.
    return Meter((meter.energy or 0) + added, counter), added, credible
