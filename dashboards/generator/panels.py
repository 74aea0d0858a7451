"""The kinds of panel, each with this project's defaults."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuledger.common.units import DORMANT_COLOUR, STATE_COLOURS
from grafana_foundation_sdk.builders import barchart, common, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator.boards import SOURCE, link

COLOURS = STATE_COLOURS | {"dormant": DORMANT_COLOUR}
HOURS = {"unit": "locale", "decimals": 0}
SHARE = {"unit": "percentunit", "decimals": 0}


class Frame(NamedTuple):
    title: str
    description: str
    width: int
    height: int = 4


class Column(NamedTuple):
    heading: str
    query: str
    style: Mapping[str, Any]


def _fixed(colour: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": COLOURS.get(colour, colour)}


def bar(colour: str, highest: float | None = None) -> dict[str, Any]:
    """A table cell with a bar in it."""
    cell = {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
    return {"color": _fixed(colour), "min": 0, "custom.cellOptions": cell, "custom.minWidth": 150} | (
        {"max": highest} if highest else {"fieldMinMax": True}
    )


def words(meanings: Mapping[int, tuple[str, str]]) -> list[Any]:
    """Shows numbers as words in colours."""
    results = {str(n): model.ValueMappingResult(word, COLOURS.get(c, c)) for n, (word, c) in meanings.items()}
    return [model.ValueMap(options=results)]


def _style(values: Mapping[str, Any]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(key, value) for key, value in values.items()]


def _panel(kind: Any, frame: Frame, queries: Sequence[prometheus.Dataquery]) -> Any:
    panel = kind.Panel().title(frame.title).description(frame.description).span(frame.width).height(frame.height)
    return panel.datasource(SOURCE).targets([query.ref_id(chr(65 + i)) for i, query in enumerate(queries)])


def _lines(queries: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [prometheus.Dataquery().expr(query).legend_format(legend).range() for legend, query in queries.items()]


def _rows(query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(query).instant().format(PromQueryFormat.TABLE)


def _legend() -> common.VizLegendOptions:
    return common.VizLegendOptions().show_legend(True)


def _in_state_colours(panel: Any, names: Sequence[str]) -> Any:
    for name in names:
        if name in COLOURS:
            panel.override_by_name(name, _style({"color": _fixed(name)}))
    return panel


def figure(frame: Frame, query: str, unit: str = "locale", colour: str = "text", decimals: int = 0) -> Any:
    panel = _panel(stat, frame, [prometheus.Dataquery().expr(query).instant()]).unit(unit).decimals(decimals)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).graph_mode(options.BigValueGraphMode.NONE)
    panel.text(common.VizTextDisplayOptions().value_size(34))
    return panel.no_value("-").override_by_query("A", _style({"color": _fixed(colour)}))


def origin(width: int) -> Any:
    frame = Frame("Readings", "Whether any of the selected clusters is `gpuledger demo`.", width)
    panel = figure(frame, 'max(gpuledger_simulated{cluster=~"$cluster"}) or vector(0)')
    panel.text(common.VizTextDisplayOptions().value_size(20))
    return panel.mappings(words({0: ("measured", "text"), 1: ("simulated", "yellow")}))


def graph(frame: Frame, queries: Mapping[str, str], unit: str, stacked: bool = False) -> Any:
    """`queries` is by legend."""
    panel = _panel(timeseries, frame, _lines(queries)).unit(unit).min(0).legend(_legend())
    panel.show_points(options.VisibilityMode.NEVER)
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(85).line_width(0)
    return _in_state_colours(panel, list(queries))


def timeline(frame: Frame, legend: str, query: str, states: Sequence[str]) -> Any:
    """The query gives a position in `states`."""
    panel = _panel(statetimeline, frame, _lines({legend: query})).legend(_legend())
    return panel.mappings(words({i: (s, s) for i, s in enumerate(states)})).show_value(options.VisibilityMode.NEVER)


def _joined(panel: Any, labels: Mapping[str, str], headings: Sequence[str], order: str, descending: bool) -> Any:
    values = [f"Value #{chr(65 + i)}" for i in range(len(headings))] if len(headings) > 1 else ["Value"]
    names = {**labels, **dict(zip(values, headings, strict=True))}
    for step, settings in (
        ("merge", {}),
        ("filterFieldsByName", {"include": {"names": list(names)}}),
        ("organize", {"indexByName": {name: i for i, name in enumerate(names)}, "renameByName": names}),
        ("sortBy", {"sort": [{"field": order, "desc": descending}]}),
    ):
        panel.with_transformation(model.DataTransformerConfig(id_val=step, options=settings))
    return panel


def bars(frame: Frame, label: str, queries: Mapping[str, str]) -> Any:
    """A stacked bar for each value of a label."""
    panel = _panel(barchart, frame, [_rows(query) for query in queries.values()]).unit("locale").decimals(0)
    panel.x_field(label).stacking(options.StackingMode.NORMAL).legend(_legend())
    return _in_state_colours(_joined(panel, {label: label}, list(queries), label, False), list(queries))


def listing(frame: Frame, labels: Mapping[str, str], columns: Sequence[Column], empty: str = "None") -> Any:
    """`labels` maps to headings. The rows are ranked by the first column."""
    panel = _panel(table, frame, [_rows(column.query) for column in columns]).min_width(70).no_value(empty)
    _joined(panel, labels, [column.heading for column in columns], columns[0].heading, True)
    links = {"User": link("user", user="User"), "Node": link("node", instance="Node")}
    links |= {"Job": link("job", jobid="Job", **({"user": "User"} if "user" in labels else {}))}
    for heading in labels.values():
        style = links.get(heading, {}) | ({"custom.width": 55} if heading in ("GPU", "Xid") else {})
        panel.override_by_name(heading, _style({"noValue": "-", **style}))
    for column in columns:
        panel.override_by_name(column.heading, _style({"noValue": "-", **column.style}))
    return panel
