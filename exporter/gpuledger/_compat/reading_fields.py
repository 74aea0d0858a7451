"""A Reading had its values by metric name, in fields of other names. Every Reading still answers to those."""

import importlib
from collections.abc import Mapping
from typing import Any

FIELDS = {"moving_gauges": "fast_values", "steady_gauges": "slow_values", "counters": "totals"}


def _metric_names() -> dict[Any, str]:
    return dict(importlib.import_module("gpuledger.outputs.sensor_names").METRIC_NAMES)


def _renamed(values: Mapping[Any, Any], names: Mapping[Any, Any]) -> dict[Any, Any]:
    return {(names.get(key[0], key[0]), *key[1:]): value for key, value in values.items()}


def by_metric(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return _renamed(values, _metric_names())


def by_sensor(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return _renamed(values, {name: sensor for sensor, name in _metric_names().items()})


def add_to(reading: Any) -> None:
    def field(new: str) -> property:
        return property(lambda self: by_metric(getattr(self, new)))

    def _replace(self: Any, **changes: Any) -> Any:
        changes = {FIELDS.get(k, k): by_sensor(v) if k in FIELDS else v for k, v in changes.items()}
        return replace(self, **changes)

    for old, new in (FIELDS | {"gauges": "values"}).items():
        setattr(reading, old, field(new))
    replace, reading._replace = reading._replace, _replace
