"""Reads one card: what the books need in every cycle, and the rest less often."""

import time
from collections import defaultdict
from collections.abc import Container

from gpuledger.common.text import label
from gpuledger.devices.nvidia import gpm, mig, sensors
from gpuledger.devices.nvidia.energy_counter import EnergyCounter
from gpuledger.devices.nvidia.extras import read_extras
from gpuledger.devices.nvidia.fast_sensors import FastSensors
from gpuledger.devices.nvidia.health import Health, HealthReport
from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.nvidia.processes import Processes
from gpuledger.devices.nvidia.traffic import Traffic
from gpuledger.devices.nvidia.whole_card import WholeCard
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

    def __init__(
        self, index: int, sieve: RangeCheck, xids: XidListener, with_extras: bool, procfs: str = "/proc"
    ) -> None:
        self._check, self._troubled, self._procfs = sieve, xids.troubled, procfs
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
        self._fast = FastSensors(handle, sieve)
        self._energy = EnergyCounter(self._fast.millijoules)
        self._process_count = 0
        self._health = Health(handle, sieve)
        self._traffic = Traffic(handle, sieve)
        self._layout = mig.WHOLE_CARD
        self._blind_spots: tuple[str, ...] = ()
        self._processes: dict[object, Processes] = defaultdict(lambda: Processes(sieve))
        self._is_measured = False
        self._has_gpm = gpm.is_supported(handle)
        self._monitors = {"": gpm.Monitor(handle, sieve)} if self._has_gpm else {}
        self._whole = WholeCard(handle, sieve, self._monitors.get(""))
        self._report = HealthReport({}, {}, False)
        self._slow: SensorValues = {}
        self._memory: SensorValues | None = None
        self._steady: SensorValues = {}
        self._totals: SensorValues = {}
        self._extras: dict[str, float | str] = {}
        self._cycle = 0
        self._checked = 0.0

    def read(self, shared: frozenset[str], held: Container[str] = (), may_defer: bool = False) -> Reading:
        uuid = self._card.uuid
        # All cards' slow readings share a cycle, in which the code is warm. Those that also take time are spread.
        turn = self._cycle + self._card.gpu * AMBIENT_EVERY
        if not self._is_measured or turn % AMBIENT_EVERY == 0:  # under MIG a card has no utilization
            self._follow_layout()
        monitored = {device: monitor.read() for device, monitor in self._monitors.items()} if self._has_gpm else {}
        health_is_due = (
            self._cycle == 0
            or turn % HEALTH_EVERY == 0
            or uuid in self._troubled
            or time.monotonic() - self._checked > _LONGEST_PAUSE_SECONDS
        )
        if in_full := health_is_due or turn % AMBIENT_EVERY == 0 or self._cycle == 1:  # rates need a second reading
            self._read_slowly(health_is_due, health_is_due or self._cycle == 1, monitored)
        self._cycle += 1

        if (memory := self._fast.memory()) is not self._memory:
            self._memory, self._steady = memory, self._slow | memory
        power = self._fast.watts()
        values: sensors.Answers = {(Sensor.POWER,): power}
        if self._layout.slices:
            activity = {i: self._instance(i, monitored.get(i, {}), values, uuid in held) for i in self._layout.handles}
        else:
            busy, listed, _, _, engine_busy, _ = self._whole.read(uuid in shared, uuid in held, in_full, may_defer)
            ratios = monitored.get("", {})
            memory_active = ratios.get("dram", self._slow.get((Sensor.MEMORY_ACTIVITY,)))
            activity = {"": Activity(busy, listed, ratios.get("sm"), memory_active, engine_busy, ratios.get("tensor"))}
            values[Sensor.UTILIZATION,] = busy
        self._is_measured = values.get((Sensor.UTILIZATION,)) is not None or bool(self._whole.deferred)
        if not (self._is_measured or self._layout.slices) and self._follow_layout():
            return self.read(shared, held)
        # The counter is also read when a process comes or goes, so that a job settles its own energy.
        before, self._process_count = self._process_count, 0
        for each in activity.values():
            self._process_count += len(each.processes or ())
        is_idle = self._whole.is_idle and not self._layout.slices
        is_due = (health_is_due if is_idle else in_full) or before != self._process_count
        energy = self._energy.millijoules(power, is_due, is_idle)
        rest = self._report.faulty, self._totals, self._extras, self._steady, self._blind_spots
        return Reading(self._card, activity, _present(values), power, energy, *rest)

    def settle(self) -> list[Activity]:
        return self._whole.settle()

    def _follow_layout(self) -> bool:
        """Whether it has changed."""
        layout = mig.read_layout(self._handle, self._layout, self._check)
        if changed := (layout.slices, layout.instances) != (self._card.slices, self._card.instances):
            self._processes.clear()
            self._whole.deferred.clear()
            self._card = self._card._replace(slices=layout.slices, instances=layout.instances)
            self._cycle = 0
            if self._has_gpm:
                instances = {id_: gpm.Monitor(self._handle, self._check, int(id_)) for id_ in layout.handles}
                self._monitors = {"": self._monitors[""], **instances}
        self._layout = layout
        return changed

    def _read_slowly(self, with_health: bool, with_pcie: bool, monitored: dict[str, dict[str, float]]) -> None:
        values = sensors.ambient(self._handle, self._check) | self._health.throttling()
        self._blind_spots = mig.blind_spots(self._handle, self._layout, self._procfs, self._card.minor, self._check)
        if with_health:
            self._troubled.discard(self._card.uuid)
            self._checked, self._report = time.monotonic(), self._health.check()
            self._totals = _present(self._report.counters)
        if self._with_extras:
            self._extras = read_extras(self._handle, self._check)
        of_card = monitored.get("", {})
        for name, rate in (of_card if "pcie_transmit" in of_card else self._traffic.read(with_pcie)).items():
            link, _, direction = name.partition("_")
            if direction:
                values[_TRAFFIC[link], direction] = rate
        for device, ratios in monitored.items():
            for unit, (of_whole, of_instance) in _UNITS.items():
                values[(of_instance, device) if device else (of_whole,)] = ratios.get(unit)
        self._slow, self._memory = _present(values | self._report.gauges), None

    def _instance(self, instance_id: str, ratios: dict[str, float], values: sensors.Answers, is_held: bool) -> Activity:
        handles = self._layout.handles[instance_id]
        used, total, _ = sensors.memory(handles[0], self._check)
        values[Sensor.INSTANCE_MEMORY_USED, instance_id] = used
        values[Sensor.INSTANCE_MEMORY_TOTAL, instance_id] = total
        values[Sensor.INSTANCE_UTILIZATION, instance_id] = ratios.get("any")
        lists = [self._processes[instance_id, number].read(handle) for number, handle in enumerate(handles)]
        processes = None if None in lists else lists[0]
        if processes is not None and lists[1:]:
            processes = tuple({process.pid: process for listed in lists for process in listed or ()}.values())
        monitor = self._monitors.get(instance_id)
        engines = monitor.engines().values() if monitor and (is_held or processes != ()) else ()
        return Activity(
            ratios.get("any"),
            processes,
            ratios.get("sm"),
            ratios.get("dram"),
            max(engines, default=None),
            ratios.get("tensor"),
        )


def _present(values: sensors.Answers) -> SensorValues:
    return {key: value for key, value in values.items() if value is not None}
