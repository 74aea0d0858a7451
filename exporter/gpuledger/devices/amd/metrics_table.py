"""Decodes `gpu_metrics`, the snapshot of a card's sensors that its firmware keeps."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

Values = Sequence[int | None]
"""None stands for all ones, with which the driver marks what the firmware has not filled."""


class UnknownVersion(Exception):
    pass


class Table(NamedTuple):
    celsius: int | None = None
    memory_celsius: int | None = None
    watts: int | None = None
    busy_percent: int | None = None
    memory_percent: int | None = None
    energy: int | None = None
    """In 1/65,536 J."""
    nanoseconds: int | None = None
    ticks: int | None = None
    """Each is a millisecond."""
    busy_sum: int | None = None
    """It gains the percentage at each tick, as do the other sums."""
    memory_sum: int | None = None
    throttle_mask: int | None = None
    throttled_ticks: Values = ()
    """By PROCHOT, the power cap, and the heat of the socket, the regulators and the memory."""
    engine_percents: Sequence[Values] = ()
    """Those that the video and JPEG engines show, for each partition."""
    die_percents: Values = ()
    """Of each compute die. A partition has consecutive ones."""
    die_sums: Values = ()


_WIDTHS = "HHHHHQQIIIQ"
_OFFSETS = {
    3: (6, 8, 22, 16, 18, 24, 32, None, 80, 84, 112),
    4: (4, 6, 10, 12, 14, 24, 32, None, 56, 60, None),
    5: (4, 6, 10, 12, 14, 88, 96, None, 120, 124, None),
    6: (4, 6, 10, 12, 14, 16, 24, 32, 68, 72, None),
    7: (4, 6, 10, 12, 14, 24, 32, 40, 76, 80, None),
    8: (4, 6, 10, 12, 14, 24, 32, 40, 76, 80, None),
}
"""Of the table's scalars, by minor version."""
_ENGINES = {3: (20, 1, 0), 4: (16, 4, 0), 5: (16, 4, 32)}
"""Their offset, and how many video engines and then JPEG rings follow."""
_PARTITIONS = {6: (312, 168, 36), 7: (344, 232, 36), 8: (344, 440, 44)}
"""The offset of the first partition's block, the size of each, and the count of engines in it."""
_DIES_IN_A_BLOCK = 8
_THROTTLED_TICKS = {6: 36, 7: 44, 8: 44}

_SELF_DESCRIBING = 9
_SCALAR_IDS = 0, 1, 3, 4, 5, 7, 8, 9, 20, 21, None
_THROTTLE_IDS, _DIE_PERCENTS, _JPEG, _VIDEO, _DIE_SUMS = range(10, 15), 40, 41, 42, 43
_USED_IDS = {*_SCALAR_IDS, *_THROTTLE_IDS, _DIE_PERCENTS, _JPEG, _VIDEO, _DIE_SUMS}
_TYPES = "BbHhIiQq"
_SIZES = {code: struct.calcsize(f"<{code}") for code in _TYPES}
_ALL_ONES = {code: -1 if code.islower() else (1 << 8 * size) - 1 for code, size in _SIZES.items()}


def decode(data: bytes, partitions: int = 1, dies_in_each: int = 1) -> Table:
    """Raises UnknownVersion, or ValueError for a table that is cut short or garbled."""
    try:
        size, major, minor = struct.unpack_from("<HBB", data)
        if major != 1 or not (minor in _OFFSETS or minor == _SELF_DESCRIBING):
            raise UnknownVersion(f"{major}.{minor}")
        if len(data) < size:
            raise ValueError(f"it has {len(data)} of {size} bytes")
        return (
            _self_describing(data, partitions)
            if minor == _SELF_DESCRIBING
            else _fixed(data, minor, partitions, dies_in_each)
        )
    except (struct.error, IndexError) as error:
        raise ValueError("it is garbled") from error


def _values(data: bytes, offset: int, code: str, count: int = 1) -> list[int | None]:
    unfilled = _ALL_ONES[code]
    return [None if value == unfilled else value for value in struct.unpack_from(f"<{count}{code}", data, offset)]


def _fixed(data: bytes, minor: int, partitions: int, dies_in_each: int) -> Table:
    scalars: list[Any] = [at and _values(data, at, code)[0] for at, code in zip(_OFFSETS[minor], _WIDTHS, strict=True)]
    table = Table(*scalars)
    if minor in _ENGINES:
        at, video, jpeg = _ENGINES[minor]
        both = _values(data, at, "H", video + jpeg)
        return table._replace(engine_percents=_dealt_out(both[:video], both[video:], partitions))
    first, size, count = _PARTITIONS[minor]
    layout = f"<{dies_in_each}I{4 * (_DIES_IN_A_BLOCK - dies_in_each)}x{count}H{dies_in_each}Q"
    blocks = [struct.unpack_from(layout, data, at) for at in range(first, first + partitions * size, size)]
    percents = [None if value == _ALL_ONES["I"] else value for block in blocks for value in block[:dies_in_each]]
    engines = [[*set(block[dies_in_each:-dies_in_each]) - {_ALL_ONES["H"]}] for block in blocks]
    sums = [None if value == _ALL_ONES["Q"] else value for block in blocks for value in block[-dies_in_each:]]
    throttled = _values(data, _THROTTLED_TICKS[minor], "I", len(_THROTTLE_IDS))
    return table._replace(throttled_ticks=throttled, engine_percents=engines, die_percents=percents, die_sums=sums)


def _self_describing(data: bytes, partitions: int) -> Table:
    """Each entry says its own ID, type and count, since the widths differ between kernels."""
    entries: dict[int | None, list[int | None]] = {}
    at = 8
    for _ in range(struct.unpack_from("<I", data, 4)[0]):
        (about,) = struct.unpack_from("<Q", data, at)
        count, number, code = about & 0x3FF, about >> 10 & 0x3FF, _TYPES[about >> 20 & 15]
        if count and number in _USED_IDS:
            entries[number] = _values(data, at + 8, code, count)
        at += 8 + count * _SIZES[code]
    scalars: list[Any] = [entries.get(number, [None])[0] for number in _SCALAR_IDS]
    return Table(*scalars)._replace(
        throttled_ticks=[entries.get(number, [None])[0] for number in _THROTTLE_IDS],
        engine_percents=_dealt_out(entries.get(_VIDEO, ()), entries.get(_JPEG, ()), partitions),
        die_percents=entries.get(_DIE_PERCENTS, ()),
        die_sums=entries.get(_DIE_SUMS, ()),
    )


def _dealt_out(video: Values, jpeg: Values, partitions: int) -> list[Values]:
    """Partitions have consecutive video engines, each with its JPEG rings. Where they are too few, neighbours share."""
    engines, rings = ([percent for percent in each if percent is not None] for each in (video, jpeg))
    count, dealt = len(engines) or 1, list[Values]()
    for partition in range(partitions):
        first = partition * count // partitions
        end = max(first + 1, (partition + 1) * count // partitions)
        dealt.append(engines[first:end] + rings[first * len(rings) // count : end * len(rings) // count])
    return dealt
