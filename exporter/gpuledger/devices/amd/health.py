"""A card's throttling and memory errors."""

import re

from gpuledger.devices.amd.accumulators import Span
from gpuledger.devices.amd.sysfs import Sysfs
from gpuledger.devices.sensors import Sensor, SensorValues

_MASKS = {"power_cap": 0xFF00FF, "sw_thermal": 0x3FFF << 32, "hw_thermal": 0x3 << 46}
"""Limits of power and current, heat that the firmware answers, and the PROCHOT signal."""
_COUNTED_REASONS = "hw_thermal", "power_cap", "sw_thermal", "sw_thermal", "sw_thermal"
_THROTTLED_FROM = 0.1
"""Of the time. The firmware counts single milliseconds, which slow nobody."""
_ERROR_COUNTS = re.compile(r"ue: ([0-9]{1,10})\nce: ([0-9]{1,10})(\n|$)")


class Throttling:
    def __init__(self) -> None:
        self.totals: SensorValues = {}
        """Since the card was opened."""
        self._at_last_look: SensorValues = {}
        self._seconds = 0.0

    def add(self, span: Span, is_busy: bool) -> None:
        shares: dict[str, float] = {}
        if (mask := span.table.throttle_mask) is not None:
            # Some firmware sets a bit on an idle, cool card.
            shares = {reason: is_busy and bool(mask & bits) for reason, bits in _MASKS.items()}
        for reason, share in zip(_COUNTED_REASONS, span.throttled(), strict=False):
            if share is not None:
                shares[reason] = max(share, shares.get(reason, 0))
        for reason, share in shares.items():
            key = Sensor.THROTTLED_TIME, reason
            self.totals[key] = self.totals.get(key, 0) + share * span.seconds
        self._seconds += span.seconds if shares else 0

    def flags(self) -> SensorValues:
        """For the time since the last call."""
        before, seconds = self._at_last_look, self._seconds
        self._at_last_look, self._seconds = self.totals.copy(), 0.0
        gains = {key[-1]: total - before.get(key, 0) for key, total in self.totals.items() if seconds}
        return {(Sensor.THROTTLED, reason): int(gain >= _THROTTLED_FROM * seconds) for reason, gain in gains.items()}


class MemoryErrors:
    """Each read queries the hardware. The counts last until the driver is reloaded."""

    def __init__(self, sysfs: Sysfs, device: str) -> None:
        self._sysfs, self._directory = sysfs, f"{device}/ras"
        self._files: dict[str, str] = {}
        """By block. From MI300 on they are named `aca_umc` and so on."""

    def read(self) -> dict[str, int]:
        """By kind, over all blocks of the chip. Empty if one does not answer, since a partial sum would fall."""
        for name in sorted(self._sysfs.list(self._directory) or ()):
            if block := re.fullmatch(r"aca_(\w+)|(\w+)_err_count", name):
                self._files.setdefault(block[1] or block[2], name)
        counts: dict[str, int] = {}
        for name in self._files.values():
            if not (found := _ERROR_COUNTS.match(self._sysfs.text(f"{self._directory}/{name}"))):
                return {}
            for kind, count in (("uncorrected", found[1]), ("corrected", found[2])):
                counts[kind] = counts.get(kind, 0) + int(count)
        return counts
