"""Reads one card: what the books need in every cycle, and the rest less often."""

import time
from collections import defaultdict

from gpuledger.common.text import label
from gpuledger.devices.nvidia import gpm, mig, sensors
from gpuledger.devices.nvidia.extras import read_extras
from gpuledger.devices.nvidia.fast_sensors import FastSensors
from gpuledger.devices.nvidia.health import Health, HealthReport
from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.nvidia.processes import Processes
from gpuledger.devices.nvidia.traffic import Traffic
from gpuledger.devices.nvidia.utilization import Utilization
from gpuledger.devices.nvidia.xids import XidListener
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Activity, Card, Reading
from gpuledger.devices.sensors import Sensor, SensorValues

AMBIENT_EVERY, HEALTH_EVERY = 10, 30  # cycles
_LONGEST_PAUSE_SECONDS = 40
"""With a long interval, everything is read in every cycle."""
_TRAFFIC = {"pcie": Sensor.PCIE_TRAFFIC, "nvlink": Sensor.NVLINK_TRAFFIC}
_UNITS = {
    "sm": (Sensor.SM_ACTIVITY, Sensor.INSTANCE_SM_ACTIVITY),
    "tensor": (Sensor.TENSOR_ACTIVITY, Sensor.INSTANCE_TENSOR_ACTIVITY),
    "dram": (Sensor.MEMORY_BANDWIDTH, Sensor.INSTANCE_MEMORY_BANDWIDTH),
}


class CardReader:
    """Bound to one handle. After any error it is thrown away, since the index may name another card."""

    def __init__(self, index: int, sieve: RangeCheck, xids: XidListener, with_extras: bool) -> None:
        self._check = sieve
        self._with_extras = with_extras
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
            power_limit_watts=sensors.watts(api.nvmlDeviceGetEnforcedPowerLimit, handle, sieve),
        )
        xids.watch(handle, self._card.uuid)
        self._utilization = Utilization(sieve)
        self._fast = FastSensors(handle, sieve)
        self._health = Health(handle, sieve)
        self._traffic = Traffic(handle, sieve)
        self._layout = mig.WHOLE_CARD
        self._processes: dict[object, Processes] = defaultdict(lambda: Processes(sieve))
        self._is_measured = False
        self._has_gpm = gpm.is_supported(handle)
        self._monitors = {"": gpm.Monitor(handle, sieve)} if self._has_gpm else {}
        self._report = HealthReport({}, {}, False)
        self._slow: SensorValues = {}
        self._memory: SensorValues | None = None
        self._steady: SensorValues = {}
        self._totals: SensorValues = {}
        self._extras: dict[str, float | str] = {}
        self._cycle = 0
        self._checked = 0.0

    def read(self, shared: frozenset[str]) -> Reading:
        if not self._is_measured or self._cycle % AMBIENT_EVERY == 0:  # under MIG a card has no utilization
            self._follow_layout()
        monitored = {device: monitor.read() for device, monitor in self._monitors.items()}
        overdue = time.monotonic() - self._checked > _LONGEST_PAUSE_SECONDS
        if overdue or self._cycle % AMBIENT_EVERY == 0 or self._cycle == 1:  # rates need a second reading
            self._read_slowly(overdue or self._cycle % HEALTH_EVERY == 0, monitored)
        self._cycle += 1

        if (memory := self._fast.memory()) is not self._memory:
            self._memory, self._steady = memory, self._slow | memory
        power = self._fast.watts()
        values: sensors.Answers = {(Sensor.POWER,): power}
        if self._layout.slices:
            activity = {id_: self._instance(id_, monitored.get(id_, {}), values) for id_ in self._layout.handles}
        else:
            activity = {"": self._whole_card(self._card.uuid in shared, monitored.get("", {}))}
            values[Sensor.UTILIZATION,] = activity[""].busy
        self._is_measured = values.get((Sensor.UTILIZATION,)) is not None
        if not (self._is_measured or self._layout.slices) and self._follow_layout():
            return self.read(shared)
        energy, faulty = self._fast.millijoules(), self._report.faulty
        return Reading(
            self._card, activity, _present(values), power, energy, faulty, self._totals, self._extras, self._steady
        )

    def _follow_layout(self) -> bool:
        """Whether it has changed."""
        layout = mig.read_layout(self._handle, self._layout, self._check)
        if changed := (layout.slices, layout.instances) != (self._card.slices, self._card.instances):
            self._processes.clear()
            self._card = self._card._replace(slices=layout.slices, instances=layout.instances)
            self._cycle = 0
            if self._has_gpm:
                instances = {id_: gpm.Monitor(self._handle, self._check, int(id_)) for id_ in layout.handles}
                self._monitors = {"": self._monitors[""], **instances}
        self._layout = layout
        return changed

    def _read_slowly(self, with_health: bool, monitored: dict[str, dict[str, float]]) -> None:
        values = sensors.ambient(self._handle, self._check) | self._health.throttling()
        if with_health:
            self._checked, self._report = time.monotonic(), self._health.check()
            self._totals = _present(self._report.counters)
        if self._with_extras:
            self._extras = read_extras(self._handle, self._check)
        of_card = monitored.get("", {})
        for name, rate in (of_card if "pcie_transmit" in of_card else self._traffic.read()).items():
            link, _, direction = name.partition("_")
            if direction:
                values[_TRAFFIC[link], direction] = rate
        for device, ratios in monitored.items():
            for unit, (of_whole, of_instance) in _UNITS.items():
                values[(of_instance, device) if device else (of_whole,)] = ratios.get(unit)
        self._slow, self._memory = _present(values | self._report.gauges), None

    def _whole_card(self, is_shared: bool, ratios: dict[str, float]) -> Activity:
        busy = self._utilization.of_card(self._handle)
        efficiency = ratios.get("sm"), ratios.get("dram", self._slow.get((Sensor.MEMORY_ACTIVITY,)))
        found = self._processes[""].read(self._handle)
        if found and is_shared and (uses := self._utilization.by_process(self._handle)):
            found = tuple(process._replace(use=uses.get(process.pid, 0.0)) for process in found)
        return Activity(busy, found, *efficiency)

    def _instance(self, instance_id: str, ratios: dict[str, float], values: sensors.Answers) -> Activity:
        handles = self._layout.handles[instance_id]
        used, total, _ = sensors.memory(handles[0], self._check)
        values[Sensor.INSTANCE_MEMORY_USED, instance_id] = used
        values[Sensor.INSTANCE_MEMORY_TOTAL, instance_id] = total
        values[Sensor.INSTANCE_UTILIZATION, instance_id] = ratios.get("any")
        lists = [self._processes[instance_id, number].read(handle) for number, handle in enumerate(handles)]
        processes = None if None in lists else lists[0]
        if processes is not None and lists[1:]:
            processes = tuple({process.pid: process for listed in lists for process in listed or ()}.values())
        return Activity(ratios.get("any"), processes, ratios.get("sm"), ratios.get("dram"))


def _present(values: sensors.Answers) -> SensorValues:
    return {key: value for key, value in values.items() if value is not None}
