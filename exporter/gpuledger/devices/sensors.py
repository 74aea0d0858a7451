"""What a card can report, whoever made it. Values are in base units: bytes, hertz, watts, seconds and ratios."""

from enum import Enum


class Sensor(str, Enum):
    """A comment names the second part of the key, for a sensor that has several values."""

    UTILIZATION = "utilization"
    MEMORY_ACTIVITY = "memory activity"
    SM_ACTIVITY = "SM activity"
    TENSOR_ACTIVITY = "tensor activity"
    MEMORY_BANDWIDTH = "memory bandwidth"
    MEMORY_USED = "memory used"
    MEMORY_RESERVED = "memory reserved"
    MEMORY_TOTAL = "memory total"
    POWER = "power"
    POWER_LIMIT = "power limit"
    TEMPERATURE = "temperature"
    MEMORY_TEMPERATURE = "memory temperature"
    FAN_SPEED = "fan speed"
    CLOCK = "clock"  # graphics, sm or memory
    PCIE_TRAFFIC = "PCIe traffic"  # transmit or receive
    NVLINK_TRAFFIC = "NVLink traffic"  # transmit or receive
    PCIE_WIDTH = "PCIe width"
    PCIE_MAX_WIDTH = "PCIe max width"
    THROTTLED = "throttled"  # the reason
    RECENT_ECC_ERRORS = "recent ECC errors"  # corrected or uncorrected
    REMAPPED_ROWS = "remapped rows"  # corrected or uncorrected
    RETIRED_PAGES = "retired pages"  # corrected or uncorrected
    REMAP_PENDING = "remap pending"
    REMAP_FAILED = "remap failed"
    RETIREMENT_PENDING = "retirement pending"
    RECOVERY_ACTION = "recovery action"

    # Of one instance of a partitioned card, by its id.
    INSTANCE_UTILIZATION = "instance utilization"
    INSTANCE_SM_ACTIVITY = "instance SM activity"
    INSTANCE_TENSOR_ACTIVITY = "instance tensor activity"
    INSTANCE_MEMORY_BANDWIDTH = "instance memory bandwidth"
    INSTANCE_MEMORY_USED = "instance memory used"
    INSTANCE_MEMORY_TOTAL = "instance memory total"

    # Running totals.
    PCIE_REPLAYS = "PCIe replays"
    ECC_ERRORS = "ECC errors"  # corrected or uncorrected
    THROTTLED_TIME = "throttled time"  # the reason


SensorKey = tuple[Sensor] | tuple[Sensor, str]
SensorValues = dict[SensorKey, float]
"""A sensor that the card lacks has no entry."""
