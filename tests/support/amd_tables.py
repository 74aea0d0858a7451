"""Writes `gpu_metrics` tables. They are declared field by field, so that the compiler's rules give the offsets."""

import ctypes
import struct
from ctypes import c_uint8 as u8
from ctypes import c_uint16 as u16
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64

VERSIONS = (3, 4, 5, 6, 7, 8, 9)


def _structure(*fields):
    named = [field if isinstance(field, tuple) else (f"unused{at}", field) for at, field in enumerate(fields)]
    return type("Structure", (ctypes.Structure,), {"_fields_": named})


def _layout(minor):
    header = ("size", u16), ("major", u8), ("minor", u8)
    heat, load = (("celsius", u16), ("memory_celsius", u16)), (("busy", u16), ("memory_busy", u16))
    counters, sums = (("energy", u64), ("nanoseconds", u64)), (("busy_sum", u32), ("memory_sum", u32))
    if minor == 3:
        start = u16, *heat, u16 * 3, *load, ("video", u16 * 1), ("watts", u16), *counters
        return _structure(*header, *start, u16 * 14, u32, u16 * 4, *sums, u16 * 4, u64, u16 * 4, ("mask", u64))
    start, clocks = (*header, *heat, u16, ("watts", u16), *load), (u64, u16 * 22)
    if minor <= 5:
        engines, links = [("video", u16 * 4), *[u16 * 32] * (minor == 5)], u64 * (21 + (minor == 5))
        return _structure(*start, *engines, *counters, u32 * 2, u16 * 4, *sums, links, *clocks)
    rings, further = {6: (32, 0), 7: (32, 8), 8: (40, 32)}[minor]
    block = _structure(("percents", u32 * 8), u16 * rings, ("video", u16 * 4), ("sums", u64 * 8), u64 * further)
    ticks, links = (("ticks", u32), ("throttled", u32 * 5), u32, u16 * 4), (u64 * 22, *[u16 * 9] * (minor > 6))
    return _structure(*start, u64 * (minor > 6), *counters, *ticks, *sums, *links, *clocks, ("blocks", block * 8), u32)


_LAYOUTS = {minor: _layout(minor) for minor in VERSIONS[:-1]}
_ENTRIES = {"celsius": (0, "H"), "memory_celsius": (1, "H"), "watts": (3, "H"), "busy": (4, "H")}
_ENTRIES |= {"memory_busy": (5, "H"), "energy": (7, "Q"), "nanoseconds": (8, "Q"), "ticks": (9, "I")}
_ENTRIES |= {"busy_sum": (20, "I"), "memory_sum": (21, "I"), "percents": (40, "I"), "video": (42, "H")}
_ENTRIES |= {"sums": (43, "Q")}


def encode(minor, partitions=1, widths=None, **values):
    """What is left out or None stays unfilled. `percents` and `sums` are of all compute dies."""
    values = {name: value for name, value in values.items() if value is not None}
    if minor == 9:
        return _self_describing(values, widths or {})
    layout = _LAYOUTS[minor]
    table = layout.from_buffer_copy(b"\xff" * ctypes.sizeof(layout))
    table.size, table.major, table.minor = ctypes.sizeof(layout), 1, minor
    for name, value in values.items():
        if hasattr(layout, name):
            _put(table, name, value)
        elif minor >= 6 and name == "video":
            _put(table.blocks[0], name, value)
        elif minor >= 6 and name in ("percents", "sums"):
            each = len(value) // partitions
            for number in range(partitions):
                _put(table.blocks[number], name, value[number * each :][:each])
    return bytes(table)


def _put(structure, name, value):
    if isinstance(value, list):
        getattr(structure, name)[: len(value)] = value
    else:
        setattr(structure, name, value)


def _self_describing(values, widths):
    entries = [(2, "h", [-5]), (34, "H", [900] * 4), (41, "H", [0xFFFF] * 40)]
    entries += [(10 + at, "I", [ticks]) for at, ticks in enumerate(values.get("throttled", ()))]
    for name, (number, code) in _ENTRIES.items():
        value = values.get(name, -1)
        entries.append((number, widths.get(name, code), value if isinstance(value, list) else [value]))
    body = b""
    for number, code, numbers in sorted(entries):
        size = struct.calcsize(code)
        body += struct.pack("<Q", 3 << 24 | "BbHhIiQq".index(code) << 20 | number << 10 | len(numbers))
        body += b"".join((each % (1 << 8 * size)).to_bytes(size, "little") for each in numbers)
    return struct.pack("<HBBi", 8 + len(body), 1, 9, len(entries)) + body
