"""What sysfs does not say of a model."""

from typing import NamedTuple


class Model(NamedTuple):
    name: str
    dies: int = 8
    """The compute dies (XCDs) of a card that can be partitioned."""
    shares_power_sensor: bool = False
    """It is one of two GPUs in a package, of which one reports the power of both."""
    has_vram: bool = True


INSTINCT = {
    0x738C: Model("MI100"),
    0x7408: Model("MI250X", shares_power_sensor=True),
    0x740C: Model("MI250", shares_power_sensor=True),
    0x740F: Model("MI210"),
    0x7410: Model("MI210 VF"),
    0x74A0: Model("MI300A", dies=6, has_vram=False),
    0x74A1: Model("MI300X"),
    0x74A2: Model("MI308X", dies=4),
    0x74A5: Model("MI325X"),
    0x74A8: Model("MI308X HF", dies=4),
    0x74A9: Model("MI300X HF"),
    0x74B5: Model("MI300X VF"),
    0x74B6: Model("MI308X VF", dies=4),
    0x74B9: Model("MI325X VF"),
    0x75A0: Model("MI350X"),
    0x75A3: Model("MI355X"),
    0x75B0: Model("MI350X VF"),
    0x75B3: Model("MI355X VF"),
}
"""By PCI device ID. A card's own name is no help: one MI210 calls itself `GENERIC RM IMAGE`."""

MI200_TARGET = 90010
DISPLAY_TARGETS = {90002, 90012, 100303, 100305, 100306, 110003, 110500, 110502, 110503, 110504, 110700, 110701}
"""The gfx targets of the graphics inside desktop and laptop processors, which no site hands out."""
