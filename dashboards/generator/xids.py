"""The driver's error codes, as a dashboard shows them."""

from typing import Any

from gpuledger.devices.xid_catalogue import HARDWARE_XIDS

from dashboards.generator.styles import COLOURED_TEXT, fixed, words

HARDWARE = f'"{"|".join(map(str, HARDWARE_XIDS))}"'
_OTHERS = {
    13: "graphics engine exception",
    31: "memory page fault",
    32: "bad command stream",
    43: "a program's fault stopped its work",
    44: "fault in a context switch",
    45: "clean-up after a program",
    61: "controller warning",
    63: "a row or page is to be replaced",
    68: "video decoder error",
    69: "graphics engine class error",
    92: "many single-bit memory errors",
    94: "contained memory error",
    109: "context switch timeout",
    121: "chip-to-chip link error",
    154: "the recovery action changed",
}


def style() -> dict[str, Any]:
    """For a column of codes."""
    names = {code: (f"{code}: {name}", "text") for code, name in _OTHERS.items()}
    names |= {code: (f"{code}: {name}", "red") for code, name in HARDWARE_XIDS.items()}
    unlisted = {"pattern": r"^(\d+)$", "result": {"text": "$1: seldom the hardware's fault"}}
    mappings = [*words(names)["mappings"], {"type": "regex", "options": unlisted}]
    return COLOURED_TEXT | {"mappings": mappings, "color": fixed("text"), "custom.minWidth": 230}
