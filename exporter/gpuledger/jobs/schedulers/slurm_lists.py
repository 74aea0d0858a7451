"""Slurm's range notation."""

import re

_MAX_ITEMS = 100_000


def numbers(ranges: str) -> list[str]:
    """`0,08-10` is 0, 08, 09 and 10."""
    found: list[str] = []
    for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", ranges):
        span = range(int(first), int(last or first) + 1)[: max(0, _MAX_ITEMS - len(found))]
        found += (str(number).zfill(len(first)) for number in span)
    return found


def expand(listing: str) -> list[str]:
    """`a[1-2]b,c` is a1b, a2b and c."""
    found: list[str] = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", listing)[:_MAX_ITEMS]:
        names = [""]
        for position, piece in enumerate(re.split(r"[\[\]]", item)):
            endings = numbers(piece) if position % 2 else [piece]
            if len(found) + len(names) * len(endings) > _MAX_ITEMS:
                return found
            names = [name + ending for name in names for ending in endings]
        found += names
    return found
