"""Reads one card."""

from typing import Any

from gpuledger.devices import mig, sensors
from gpuledger.devices.nvml import api, optional
from gpuledger.devices.plausible import MAX_COUNTER, Sieve
from gpuledger.devices.processes import list_processes
from gpuledger.devices.readings import Activity, Card, Process, Reading
from gpuledger.devices.utilization import Utilization
from gpuledger.text import label

AMBIENT_EVERY = 5  # cycles


class CardReader:
    """Bound to one handle. After any error it is thrown away, since the index may name another card."""

    def __init__(self, index: int, sieve: Sieve) -> None:
        self._sieve = sieve
        self._handle = handle = api.nvmlDeviceGetHandleByIndex(index)
        pci = optional(api.nvmlDeviceGetPciInfo, handle)
        self._card = Card(
            uuid=label(api.nvmlDeviceGetUUID(handle)),
            gpu=index,
            minor=sieve.within("minor", optional(api.nvmlDeviceGetMinorNumber, handle), 254),
            model=label(optional(api.nvmlDeviceGetName, handle) or ""),
            driver=label(optional(api.nvmlSystemGetDriverVersion) or ""),
            bus_id=label(optional(getattr, pci, "busId", "") or ""),
            memory_bytes=sensors.memory(handle, sieve)[1],
        )
        self._utilization = Utilization(sieve)
        self._layout = mig.WHOLE_CARD
        self._ambient: sensors.Gauges = {}
        self._cycle = 0

    def read(self, shared: frozenset[str]) -> Reading:
        handle, sieve = self._handle, self._sieve
        if self._cycle % AMBIENT_EVERY == 0:
            self._ambient = sensors.ambient(handle, sieve)
        self._cycle += 1
        layout = mig.read_layout(handle, self._layout, sieve)
        if layout is not self._layout:
            self._layout = layout
            self._card = self._card._replace(slices=layout.slices, instances=layout.instances)

        used, total, reserved = sensors.memory(handle, sieve)
        gauges = self._ambient | {
            ("gpu_memory_used_bytes",): used,
            ("gpu_memory_total_bytes",): total,
            ("gpu_memory_reserved_bytes",): reserved,
        }
        if layout.slices:
            activity = {id_: self._instance(id_, handles, gauges) for id_, handles in layout.handles.items()}
        else:
            activity = {"": self._whole_card(self._card.uuid in shared)}
            gauges["gpu_utilization_ratio",] = activity[""].busy
        power = gauges["gpu_power_watts",] = sensors.watts(api.nvmlDeviceGetPowerUsage, handle, sieve)
        energy = sieve.within("energy", optional(api.nvmlDeviceGetTotalEnergyConsumption, handle), MAX_COUNTER)
        present = {key: value for key, value in gauges.items() if value is not None}
        return Reading(self._card, activity, present, power, energy)

    def _whole_card(self, is_shared: bool) -> Activity:
        busy = self._utilization.of_card(self._handle)
        memory_active = self._ambient["gpu_memory_bandwidth_utilization_ratio",]
        found = list_processes(self._handle, self._sieve)
        if found is None:
            return Activity(busy, None, None, memory_active)
        if is_shared and (uses := self._utilization.by_process(self._handle)):
            found = {pid: process._replace(use=uses.get(pid, 0.0)) for pid, process in found.items()}
        return Activity(busy, tuple(found.values()), None, memory_active)

    def _instance(self, instance_id: str, handles: list[Any], gauges: sensors.Gauges) -> Activity:
        used, total, _ = sensors.memory(handles[0], self._sieve)
        gauges["mig_memory_used_bytes", instance_id] = used
        gauges["mig_memory_total_bytes", instance_id] = total
        found: dict[int, Process] = {}
        for handle in handles:
            listed = list_processes(handle, self._sieve)
            if listed is None:
                return Activity()
            found |= listed
        return Activity(None, tuple(found.values()))
