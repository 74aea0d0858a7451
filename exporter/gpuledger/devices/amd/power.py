"""A GPU's own part of what its package draws."""

from contextlib import suppress
from itertools import pairwise

from gpuledger.devices.amd import metrics_table, topology
from gpuledger.devices.amd.metrics_table import Table, UnknownVersion
from gpuledger.devices.amd.models import INSTINCT, MI200_TARGET
from gpuledger.devices.amd.sensors import Hwmon
from gpuledger.devices.amd.sysfs import PCI, Sysfs
from gpuledger.devices.amd.topology import Node
from gpuledger.devices.range_check import MAX_COUNTER, MAX_WATTS, RangeCheck

_COUNTS_PER_JOULE = 65_536


class Power:
    """One die of an MI250 reports for both, and the other reports zeros. Each is given half."""

    def __init__(self, sysfs: Sysfs, address: str, node: Node, hwmon: Hwmon, check: RangeCheck) -> None:
        self._sysfs, self._check, self._hwmons = sysfs, check, [hwmon]
        self._target = node.target
        self._other_die = _other_die(sysfs, address, node)
        if self._other_die:
            self._hwmons.append(Hwmon(sysfs, self._other_die, check))

    def read(self, table: Table) -> tuple[float | None, int | None]:
        """Watts, and the counter in millijoules."""
        if self._other_die and not (table.watts or table.energy):
            table = _table(self._sysfs, self._other_die)
        watts = self._check.within("power", table.watts or None, MAX_WATTS)
        # In version 1.3, only MI200's counter is known to have this unit and 64 bits.
        is_counted = table.energy and (table.throttle_mask is None or self._target == MI200_TARGET)
        millijoules = (table.energy or 0) * 1000 // (_COUNTS_PER_JOULE * len(self._hwmons)) if is_counted else None
        return (
            self._own(watts or next(filter(None, map(Hwmon.watts, self._hwmons)), None)),
            self._check.within("energy", millijoules, MAX_COUNTER),
        )

    def limit_watts(self) -> float | None:
        return self._own(next(filter(None, map(Hwmon.limit_watts, self._hwmons)), None))

    def _own(self, watts: float | None) -> float | None:
        return watts and watts / len(self._hwmons)


def _other_die(sysfs: Sysfs, address: str, node: Node) -> str | None:
    """A package's dies are neighbours on the bus. The bus is asked, since a job's topology may have only one."""
    if not (node.device_id in INSTINCT and INSTINCT[node.device_id].shares_power_sensor):
        return None
    dies = [found for found, device_id in topology.instinct_cards(sysfs).items() if device_id == node.device_id]
    pairs = list(pairwise(dies))[::2]
    if len(dies) % 2:  # one is missing, so the sensors have to tell
        metered = {die for die in dies if (table := _table(sysfs, f"{PCI}/{die}")).watts or table.energy}
        pairs = [(first, second) for first, second in pairwise(dies) if first in metered and second not in metered]
    return next((f"{PCI}/{die}" for pair in pairs if address in pair for die in pair if die != address), None)


def _table(sysfs: Sysfs, device: str) -> Table:
    with suppress(OSError, ValueError, UnknownVersion):
        return metrics_table.decode(sysfs.read(f"{device}/gpu_metrics"))
    return Table()
