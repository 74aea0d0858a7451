"""A card's plain sensors, in base units."""

from gpuledger.devices.amd.sysfs import Sysfs
from gpuledger.devices.range_check import MAX_WATTS, RangeCheck
from gpuledger.devices.sensors import Sensor, SensorKey

Answers = dict[SensorKey, float | None]
"""None where the card gave no value."""

_TEMPERATURES = {Sensor.TEMPERATURE: ("junction", "edge"), Sensor.MEMORY_TEMPERATURE: ("mem",)}
"""Their labels, the best first."""
_CLOCKS = {"freq1_input": ("graphics", "sm"), "freq2_input": ("memory",)}
_MAX_CELSIUS, _MAX_HERTZ = 200, 10**11


class Hwmon:
    """Which files there are, and what each number means, differs between models."""

    def __init__(self, sysfs: Sysfs, device: str, check: RangeCheck) -> None:
        self._sysfs, self._check = sysfs, check
        self._directory = f"{device}/hwmon/{min(sysfs.list(f'{device}/hwmon') or ['hwmon0'])}"

    def watts(self) -> float | None:
        """None for 0 too, which a die with no sensor reports."""
        return self._watts("power1_average") or self._watts("power1_input")

    def limit_watts(self) -> float | None:
        return self._watts("power1_cap")

    def celsius(self, sensor: Sensor, in_table: int | None) -> float | None:
        """The table's value saves a query of the firmware."""
        celsius = in_table or self._labelled(_TEMPERATURES[sensor])
        return self._check.within("temperature", celsius, _MAX_CELSIUS, lowest=-50)

    def clocks(self) -> Answers:
        hertz = {file: self._check.within("clock", self._number(file), _MAX_HERTZ) for file in _CLOCKS}
        return {(Sensor.CLOCK, name): hertz[file] for file, names in _CLOCKS.items() for name in names}

    def _labelled(self, wanted: tuple[str, ...]) -> float | None:
        names = (name for name in self._sysfs.list(self._directory) or () if name.endswith("_label"))
        files = {self._sysfs.text(f"{self._directory}/{name}"): name.replace("_label", "_input") for name in names}
        thousandths = next((self._number(files[label]) for label in wanted if label in files), None)
        return None if thousandths is None else thousandths / 1000

    def _watts(self, file: str) -> float | None:
        microwatts = self._check.within("power", self._number(file), MAX_WATTS * 10**6)
        return microwatts / 10**6 if microwatts else None

    def _number(self, file: str) -> int | None:
        return self._sysfs.number(f"{self._directory}/{file}")
