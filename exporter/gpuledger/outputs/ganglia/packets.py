"""gmond's wire format."""

import re
import struct
from typing import NamedTuple

TMAX_SECONDS = 90
DMAX_SECONDS = 120
"""gmond forgets a metric after this long, so that a lost card's last values do not stand for ever."""
MAX_TEXT_LENGTH = 128
_METADATA, _TEXT_VALUE = 128, 133
_SLOPE_ZERO, _SLOPE_BOTH = 0, 3


class Metric(NamedTuple):
    name: str
    value: float | str
    type: str
    units: str
    changes: bool
    title: str


def _number(value: int) -> bytes:
    return struct.pack(">I", value)


def _text(value: str) -> bytes:
    """gmond does not escape everything, and one long or broken line spoils the whole cluster's XML."""
    safe = re.sub(r"""[^ -~]|[<>&"'\\]""", "_", value[:MAX_TEXT_LENGTH]).encode()
    return _number(len(safe)) + safe + bytes(-len(safe) % 4)


def _head(kind: int, metric: Metric, host: str) -> bytes:
    """gmond goes by the source address, unless the host reads `address:name`."""
    return _number(kind) + _text(host) + _text(metric.name) + _number(":" in host)


def metadata(metric: Metric, host: str) -> bytes:
    extra = [("GROUP", "gpu"), ("TITLE", metric.title), ("DESC", metric.title)]
    if re.fullmatch(r"gpu\d+_temp", metric.name):
        extra.append(("GROUP", "temp"))
    numbers = (_SLOPE_BOTH if metric.changes else _SLOPE_ZERO, TMAX_SECONDS, DMAX_SECONDS, len(extra))
    return b"".join(
        (
            _head(_METADATA, metric, host),
            *map(_text, (metric.type, metric.name, metric.units)),
            *map(_number, numbers),
            *(_text(text) for pair in extra for text in pair),
        )
    )


def value(metric: Metric, host: str) -> bytes:
    text = format(metric.value, {"string": "", "uint32": ".0f", "float": ".3f"}[metric.type])
    return _head(_TEXT_VALUE, metric, host) + _text("%s") + _text(text)
