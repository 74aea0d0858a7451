"""NVML's field values: many readings in one call."""

from collections.abc import Mapping
from typing import Any, TypeVar

from gpuledger.devices.nvidia.nvml import api, number, optional
from gpuledger.devices.range_check import MAX_COUNTER, RangeCheck

Name = TypeVar("Name")


def read_fields(handle: Any, fields: Mapping[Name, int | tuple[int, int]], sieve: RangeCheck) -> dict[Name, float]:
    """A field is an id, or an id and a scope. Those that the card lacks are left out."""
    found = {}
    for name, row in zip(
        fields, optional(api.nvmlDeviceGetFieldValues, handle, [*fields.values()]) or (), strict=False
    ):
        if row.nvmlReturn == api.NVML_SUCCESS:
            value = sieve.within("field", number(row.valueType, row.value), MAX_COUNTER)
            if value is not None:
                found[name] = value
    return found
