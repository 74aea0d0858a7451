"""A card's MIG layout."""

from typing import Any, NamedTuple

from gpuledger.common.text import label
from gpuledger.devices.blind_spots import HIDDEN_INSTANCES, NO_MIG_MONITOR
from gpuledger.devices.nvidia import kernel, sensors
from gpuledger.devices.nvidia.nvml import api, if_supported, is_refused, optional
from gpuledger.devices.nvidia.processes import instances_in_use
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Instance

_MAX_SLICES = 32


class MigLayout(NamedTuple):
    slices: int
    instances: tuple[Instance, ...]
    handles: dict[str, list[Any]]
    """Each instance's MIG devices, one for each of its compute instances."""


WHOLE_CARD = MigLayout(0, (), {})


class ImpossibleLayout(Exception):
    pass


def read_layout(card: Any, known: MigLayout, sieve: RangeCheck) -> MigLayout:
    """Handles are reused after a reconfiguration, so a layout is recognised by its UUIDs."""
    mode = if_supported(api.nvmlDeviceGetMigMode, card)
    if not mode or mode[0] != api.NVML_DEVICE_MIG_ENABLE:
        return WHOLE_CARD
    slices = api.nvmlDeviceGetMaxMigDeviceCount(card)
    if not sieve.within("mig_layout", slices, _MAX_SLICES, lowest=1):
        raise ImpossibleLayout(f"a MIG layout of {slices} slices")
    by_uuid = {}
    for index in range(slices):
        if handle := if_supported(api.nvmlDeviceGetMigDeviceHandleByIndex, card, index):
            by_uuid[label(api.nvmlDeviceGetUUID(handle))] = handle
    instances = known.instances
    if by_uuid.keys() != {uuid for instance in instances for uuid in instance.uuids}:
        instances = _describe(by_uuid, sieve)
    taken = sum(instance.slices for instance in instances)
    if sieve.within("mig_layout", taken, slices) is None:
        raise ImpossibleLayout(f"MIG instances that take {taken} of {slices} slices")
    return MigLayout(slices, instances, {i.id: [by_uuid[uuid] for uuid in i.uuids] for i in instances})


def blind_spots(card: Any, layout: MigLayout, procfs: str, minor: int | None, sieve: RangeCheck) -> tuple[str, ...]:
    """The library leaves out an instance whose device files this process cannot open, so other evidence is sought."""
    if not layout.slices:
        return ()
    spots = (NO_MIG_MONITOR,) if is_refused(api.nvmlDeviceGetMemoryInfo, card) else ()
    if sum(instance.slices for instance in layout.instances) == layout.slices:
        return spots
    listed, seen = kernel.instances(procfs, minor), layout.handles.keys()
    is_hidden = (
        (spots or not seen if listed is None else not listed <= seen)
        or not instances_in_use(card, sieve) <= seen
        or any(is_refused(api.nvmlDeviceGetMigDeviceHandleByIndex, card, index) for index in range(layout.slices))
    )
    return (HIDDEN_INSTANCES, *spots) if is_hidden else spots


def _describe(by_uuid: dict[str, Any], sieve: RangeCheck) -> tuple[Instance, ...]:
    instances: dict[str, Instance] = {}
    for uuid, handle in by_uuid.items():
        instance_id = str(api.nvmlDeviceGetGpuInstanceId(handle))
        instance = instances.get(instance_id) or Instance(
            instance_id,
            slices=api.nvmlDeviceGetAttributes(handle).gpuInstanceSliceCount,
            profile=label((optional(api.nvmlDeviceGetName, handle) or "").partition(" MIG ")[2]),
            memory_bytes=sensors.memory(handle, sieve)[1],
        )
        instances[instance_id] = instance._replace(
            uuids=(*instance.uuids, uuid),
            compute_ids=(*instance.compute_ids, api.nvmlDeviceGetComputeInstanceId(handle)),
        )
    return tuple(instances.values())
