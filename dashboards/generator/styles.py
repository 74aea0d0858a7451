"""How values are written and coloured. A style maps Grafana's field options to their values."""

from collections.abc import Mapping
from typing import Any

from gpuledger.common.units import DORMANT_COLOUR, STATE_COLOURS, STUCK_COLOUR
from grafana_foundation_sdk.models import dashboard as model

Style = Mapping[str, Any]

COLOURS = STATE_COLOURS | {
    "dormant": DORMANT_COLOUR,
    "not reporting": "#4b4f58",
    "stuck": STUCK_COLOUR,
    "held": "#6b7f99",
}
WHOLE = {"unit": "locale", "decimals": 0}
TENTHS = {"unit": "none", "decimals": 1}
SHARE = {"unit": "percentunit", "decimals": 0}
BYTES = {"unit": "bytes", "decimals": 1}
DURATION = {"unit": "s", "decimals": 1, "custom.minWidth": 110}
DATE = {"unit": "time:YYYY-MM-DD HH:mm", "custom.minWidth": 145}
COLOURED_TEXT = {"custom.cellOptions": {"type": "color-text", "wrapText": True}}
NO_DATA = "no data"
NOTHING = -1
"""What a query gives where there is data but no figure, as for a cost with no price."""


def fixed(colour: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": COLOURS.get(colour, colour)}


def bar(colour: str, highest: float | None = None) -> dict[str, Any]:
    """A table cell with a bar in it."""
    cell = {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
    return {"color": fixed(colour), "min": 0, "custom.cellOptions": cell, "custom.minWidth": 120} | (
        {"max": highest} if highest else {"fieldMinMax": True}
    )


def words(meanings: Mapping[Any, tuple[str, str]]) -> dict[str, list[Any]]:
    """Shows some values as words in colours."""
    results = {str(n): model.ValueMappingResult(word, COLOURS.get(c, c)) for n, (word, c) in meanings.items()}
    return {"mappings": [model.ValueMap(options=results)]}


def levels(lowest: str, *steps: tuple[float, str]) -> dict[str, Any]:
    """Colours a number by the last step that it reaches."""
    listed = [{"value": value, "color": COLOURS.get(c, c)} for value, c in ((None, lowest), *steps)]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": listed}}


def properties(style: Style) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(key, value) for key, value in style.items()]
