"""How a device worked in an interval, beyond whether it did."""

from gpuledger.devices.records import Activity, Reading
from gpuledger.devices.sensors import Sensor, SensorKey
from gpuledger.ledger.accounts import States
from gpuledger.ledger.shares import Share
from gpuledger.ledger.stuck import Signs

_SOFTWARE_HEAT: SensorKey = Sensor.THROTTLED, "sw_thermal"
_HARDWARE_HEAT: SensorKey = Sensor.THROTTLED, "hw_thermal"
_BRAKE: SensorKey = Sensor.THROTTLED, "power_brake"
_PLAINLY_NOT_STUCK = 0.0, 1.0, 1.0


def activities(activity: Activity | None, span: int, part: Share, entry: States) -> tuple[int, int, int]:
    """A job's microseconds of SM, memory and tensor activity, which follow its busy time."""
    if activity is None or not part.busy:
        return 0, 0, 0
    own = span * part.busy / entry.busy
    return (
        round(own * (activity.sm_active or 0)),
        round(own * (activity.memory_active or 0)),
        round(own * (activity.tensor_active or 0)),
    )


def slowdowns(reading: Reading | None) -> tuple[bool, bool]:
    """Whether the card was slowed by heat, and whether by the power brake. Its power cap is routine."""
    if reading is None:
        return False, False
    flags = reading.slow_values if _BRAKE in reading.slow_values else reading.values
    return bool(flags.get(_SOFTWARE_HEAT) or flags.get(_HARDWARE_HEAT)), bool(flags.get(_BRAKE))


def power_share(reading: Reading | None, millijoules: int, elapsed: int) -> float | None:
    """Of the card's limit."""
    if not (reading and elapsed and (limit := reading.card.power_limit_watts)):
        return None
    if reading.power_watts is None and reading.energy_millijoules is None:
        return None
    return 1000 * millijoules / elapsed / limit


def signs(activity: Activity | None, part: Share, has_other_work: bool, power: float | None) -> Signs | None:
    """What tells whether a job is stuck. None unless all of it was measured."""
    if has_other_work:
        return _PLAINLY_NOT_STUCK
    if activity is None or activity.busy is None or activity.memory_active is None or power is None:
        return None
    return activity.busy if part.busy else 0.0, power, activity.memory_active
