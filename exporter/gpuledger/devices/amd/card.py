"""Reads one card: what the books need in every cycle, and the rest less often."""

import time
from contextlib import suppress

from gpuledger.devices.amd import identity, metrics_table
from gpuledger.devices.amd.accumulators import Span
from gpuledger.devices.amd.health import MemoryErrors, Throttling
from gpuledger.devices.amd.metrics_table import Table, UnknownVersion
from gpuledger.devices.amd.power import Power
from gpuledger.devices.amd.processes import ProcessList
from gpuledger.devices.amd.sensors import Answers, Hwmon
from gpuledger.devices.amd.sysfs import PCI, Sysfs
from gpuledger.devices.amd.topology import Node
from gpuledger.devices.backend import DeviceError
from gpuledger.devices.blind_spots import NO_PARTITION_ACTIVITY, SPOT_READINGS
from gpuledger.devices.range_check import MAX_BYTES, RangeCheck
from gpuledger.devices.records import Activity, Reading
from gpuledger.devices.sensors import Sensor, SensorValues

AMBIENT_EVERY, HEALTH_EVERY = 10, 30  # cycles
_LONGEST_PAUSE_SECONDS = 40
_ROUNDING = 0.01
_ASLEEP = ("suspended", "suspending", "resuming")


class CardReader:
    """Bound to one layout of partitions."""

    def __init__(
        self, sysfs: Sysfs, index: int, address: str, nodes: tuple[Node, ...], check: RangeCheck, listed: ProcessList
    ) -> None:
        self.nodes, self.card = nodes, identity.describe(sysfs, index, address, nodes, check)
        self._sysfs, self._device, self._check, self._processes = sysfs, f"{PCI}/{address}", check, listed
        self._model = identity.model_of(nodes[0])
        self._hwmon = Hwmon(sysfs, self._device, check)
        self._power = Power(sysfs, address, nodes[0], self._hwmon, check)
        self._throttling, self._errors = Throttling(), MemoryErrors(sysfs, self._device)
        self._described, self._has_vram = self.card, False
        self._span: Span | None = None
        self._slow: SensorValues = {}
        self._totals: SensorValues = {}
        self._error_counts: dict[str, int] = {}
        self._is_faulty = self._lacks_dies = False
        self._cycle, self._checked = 0, 0.0

    def read(self, is_held: bool) -> Reading:
        if self._sysfs.text(f"{self._device}/power/runtime_status") in _ASLEEP:
            return self._asleep(is_held)
        span, busy = self._measure()
        watts, millijoules = self._power.read(span.table)
        if self._model.name:  # Radeon's firmware reports throttling that is none
            self._throttling.add(span, bool(busy))
        self._read_slowly(span.table)
        values: Answers = {(Sensor.POWER,): watts, (Sensor.MEMORY_USED,): self._memory_used()}
        values[Sensor.MEMORY_ACTIVITY,] = memory_active = span.memory_active()
        if self.card.slices:
            activity = self._partitions(span, busy, values)
        else:
            values[Sensor.UTILIZATION,] = busy
            processes = self._processes.on(self.nodes[0].gpu_id, bool(busy))
            # Half of a package's power says nothing of one die, so that must not be judged stuck.
            memory_active = None if self._model.shares_power_sensor else memory_active
            activity = {"": Activity(busy, processes, None, memory_active, span.engine_busy())}
        rest = self._slow, self._blind_spots(span, busy)
        return Reading(
            self.card, activity, _present(values), watts, millijoules, self._is_faulty, self._totals, {}, *rest
        )

    def _asleep(self, is_held: bool) -> Reading:
        """Any sensor would wake it, or fail. With no measurement, a job that holds it is not called idle."""
        activity = {}
        for (_, mig), node in zip(self.card.devices(), self.nodes, strict=True):
            processes = self._processes.on(node.gpu_id, is_busy=False)
            activity[mig] = Activity(None, processes or None if is_held else processes)
        self._span = None
        return Reading(self.card, activity, {}, faulty=self._is_faulty, totals=self._totals)

    def _measure(self) -> tuple[Span, float | None]:
        """The time since the last table, and the whole card's busy share of it."""
        table, refusal = None, None
        try:
            data = self._sysfs.read(f"{self._device}/gpu_metrics")
            table = metrics_table.decode(data, self.card.slices or 1, self.nodes[0].dies)
        except ValueError:
            self._check.dropped.append("gpu_metrics")
        except UnknownVersion:
            pass
        except OSError as error:
            refusal = error
        span = Span(table or Table(), self._span if table else None, self._check)
        self._span = span if table else self._span
        if (busy := span.busy()) is None:
            busy = self._check.percent("utilization", self._sysfs.number(f"{self._device}/gpu_busy_percent"))
        if busy is None and refusal and not (isinstance(refusal, FileNotFoundError) and self._sysfs.list(self._device)):
            raise DeviceError(f"the amdgpu driver refuses its sensors: {refusal.strerror}")
        return span, busy

    def _partitions(self, span: Span, card_busy: float | None, values: Answers) -> dict[str, Activity]:
        """It adds their own sensors to `values`."""
        activity, dies = {}, self.nodes[0].dies
        shares = [span.dies_busy(range(first, first + dies)) for first in range(0, self.card.slices * dies, dies)]
        # Sums that stand still while the card works are not filled either.
        is_unfilled = set(shares) == {None} or (set(shares) == {0} and (card_busy or 0) > _ROUNDING)
        self._lacks_dies = is_unfilled or (self._lacks_dies and not any(shares))
        for instance, node in zip(self.card.instances, self.nodes, strict=True):
            busy = None if self._lacks_dies else shares[node.partition]
            busy = 0.0 if busy is None and span.summed_busy == 0 else busy
            processes = self._processes.on(node.gpu_id, bool(card_busy if busy is None else busy))
            activity[instance.id] = Activity(busy, processes, engine_busy=span.engine_busy(node.partition))
            values[Sensor.INSTANCE_UTILIZATION, instance.id] = busy
            if processes is not None and self._has_vram:
                values[Sensor.INSTANCE_MEMORY_USED, instance.id] = sum(p.memory_bytes or 0 for p in processes)
        return activity

    def _memory_used(self) -> int | None:
        used = self._sysfs.number(f"{self._device}/mem_info_vram_used") if self._has_vram else None
        return self._check.within("memory", used, self.card.memory_bytes or MAX_BYTES)

    def _blind_spots(self, span: Span, busy: float | None) -> tuple[str, ...]:
        if self._lacks_dies:
            return (NO_PARTITION_ACTIVITY,)
        has_sums = span.has_sum and not (self.card.slices and set(span.table.die_sums) <= {None})
        return () if has_sums or busy is None else (SPOT_READINGS,)

    def _read_slowly(self, table: Table) -> None:
        turn, now = self._cycle + self.card.gpu * AMBIENT_EVERY, time.monotonic()
        is_new, self._cycle = self._cycle < 2, self._cycle + 1  # throttling needs a second table
        if health_is_due := is_new or turn % HEALTH_EVERY == 0 or now - self._checked > _LONGEST_PAUSE_SECONDS:
            self._checked, self._error_counts = now, self._errors.read()
            self._is_faulty = bool(self._error_counts.get("uncorrected", self._is_faulty))
            self._totals = {key: round(seconds, 3) for key, seconds in self._throttling.totals.items()}
            self._totals |= {(Sensor.ECC_ERRORS, kind): count for kind, count in self._error_counts.items()}
        if not (health_is_due or turn % AMBIENT_EVERY == 0):
            return
        limit = self._power.limit_watts()
        if health_is_due:
            self._describe_again(limit)
        values = self._hwmon.clocks() | self._throttling.flags()
        values[Sensor.TEMPERATURE,] = self._hwmon.celsius(Sensor.TEMPERATURE, table.celsius)
        values[Sensor.MEMORY_TEMPERATURE,] = self._hwmon.celsius(Sensor.MEMORY_TEMPERATURE, table.memory_celsius)
        values[Sensor.POWER_LIMIT,], values[Sensor.MEMORY_TOTAL,] = limit, self.card.memory_bytes
        values |= {(Sensor.INSTANCE_MEMORY_TOTAL, part.id): part.memory_bytes for part in self.card.instances}
        values |= {(Sensor.RECENT_ECC_ERRORS, kind): count for kind, count in self._error_counts.items()}
        self._slow = _present(values)

    def _describe_again(self, limit_watts: float | None) -> None:
        """So that one bad read does not last. A new description counts once it has been read twice."""
        # On a card without VRAM, reading how much of it is used has crashed kernels.
        self._has_vram = self._model.has_vram and bool(self._sysfs.number(f"{self._device}/mem_info_vram_total"))
        card, before = self.card, self._described
        with suppress(DeviceError):
            self._described = identity.describe(self._sysfs, card.gpu, card.bus_id, self.nodes, self._check)
        described = before if before == self._described else card
        described = described._replace(power_limit_watts=card.power_limit_watts or limit_watts)
        self.card = card if described == card else described


def _present(values: Answers) -> SensorValues:
    return {key: value for key, value in values.items() if value is not None}
