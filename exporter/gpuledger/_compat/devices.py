"""In 0.1, a card's values were keyed by the names of their metrics."""

from typing import Any

from gpuledger._compat.reading_fields import FIELDS, by_metric, by_sensor
from gpuledger.devices import records
from gpuledger.devices.nvidia import health, sensors
from gpuledger.devices.nvidia.fast_sensors import FastSensors
from gpuledger.devices.range_check import RangeCheck

Gauges = dict[tuple[str, ...], float]
_OLD_FIELDS = {new: old for old, new in FIELDS.items()}


class _AnyReading(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, records.Reading)


class Reading(records.Reading, metaclass=_AnyReading):
    __slots__ = ()
    _fields: Any = tuple(_OLD_FIELDS.get(name, name) for name in records.Reading._fields)

    def __new__(
        cls,
        card: records.Card,
        activity: dict[str, records.Activity],
        moving_gauges: Gauges,
        power_watts: float | None = None,
        energy_millijoules: int | None = None,
        faulty: bool = False,
        counters: Gauges | None = None,
        extras: dict[str, float | str] | None = None,
        steady_gauges: Gauges | None = None,
    ) -> "Reading":
        fast, totals, slow = (by_sensor(values or {}) for values in (moving_gauges, counters, steady_gauges))
        return super().__new__(
            cls, card, activity, fast, power_watts, energy_millijoules, faulty, totals, extras or {}, slow
        )

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}


def ambient(handle: Any, sieve: RangeCheck) -> dict[tuple[str, ...], float | None]:
    return by_metric(sensors.ambient(handle, sieve))


class Health(health.Health):
    def throttling(self) -> dict[Any, Any]:
        return by_metric(super().throttling())

    def check(self) -> health.HealthReport:
        report = super().check()
        return report._replace(gauges=by_metric(report.gauges), counters=by_metric(report.counters))


class Vitals(FastSensors):
    def memory(self) -> dict[Any, Any]:
        return by_metric(super().memory())
