"""The geometry of the pages' charts. charts.j2 draws it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2

from gpuledger import __version__
from gpuledger.common import units

COLOURS = units.STATE_COLOURS | {
    "dormant": units.DORMANT_COLOUR,
    "stuck": units.STUCK_COLOUR,
    "others": "#b9c4d2",
    "unrecorded": "#8a8f9855",
}
_CHARACTERS_ACROSS = 38
"""What fits along the narrowest chart."""


class Axis(NamedTuple):
    top: float
    ticks: list[tuple[float, str]]
    """Each one's share of the height, and its label."""


def axis(highest: float, label: Callable[[float], str] = "{:,.10g}".format) -> Axis:
    """From zero, in round steps."""
    rough = max(highest, 1e-9) / 4
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
    if math.isclose(rough, 4 * power, rel_tol=1e-3):  # as for 16 GPUs, which then fill the chart
        step = 4 * power
    count = max(1, math.ceil(highest / step - 1e-3))
    return Axis(count * step, [(number / count, label(number * step)) for number in range(count + 1)])


def stacks(columns: Sequence[Mapping[str, float]], labels: Sequence[str], most_labels: int = 8) -> dict[str, Any]:
    """Each column's parts, by their colours' names."""
    scale = axis(max(sum(column.values()) for column in columns) or 1)
    every = math.ceil(len(labels) / most_labels) or 1
    shown = [(number / len(columns), text) for number, text in enumerate(labels) if number % every == 0]
    return {"axis": scale, "columns": columns, "labels": shown}


def apart(labels: Sequence[tuple[float, object]]) -> list[tuple[float, object]]:
    """Those of an axis's labels that do not touch the one before, even on a phone."""
    kept, edge = [], -math.inf
    for x, text in labels:
        half = len(str(text)) / _CHARACTERS_ACROSS / 2
        if x - half >= edge:
            kept.append((x, text))
            edge = x + half + 1 / _CHARACTERS_ACROSS
    return kept


def render(template: str, **values: object) -> str:
    return templates().get_template(template).render(values)


@cache
def templates(*packages: str) -> jinja2.Environment:
    """Those of this package, and of any others."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (*packages, "gpuledger.documents")]),
        auto_reload=False,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"colours": COLOURS, "version": __version__}
    environment.filters |= {"amount": units.amount, "percent": units.percent, "duration": units.duration}
    environment.filters |= {"apart": apart, "hours": units.hours, "uniform": units.uniform}
    return environment
