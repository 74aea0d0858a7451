"""Tiles and graphs, each with this project's defaults."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator.boards import SOURCE
from dashboards.generator.styles import COLOURS, NO_DATA, WHOLE, Style, fixed, properties, words


class Frame(NamedTuple):
    title: str
    description: str
    width: int = 4
    height: int = 3


def new_panel(kind: Any, frame: Frame, queries: Sequence[prometheus.Dataquery]) -> Any:
    panel = kind.Panel().title(frame.title).description(frame.description).span(frame.width).height(frame.height)
    targets = [query.ref_id(chr(65 + i)) for i, query in enumerate(queries)]
    return panel.datasource(SOURCE).targets(targets).no_value(NO_DATA)


def transformed(panel: Any, *steps: tuple[str, Mapping[str, Any]]) -> Any:
    for step, settings in steps:
        panel.with_transformation(model.DataTransformerConfig(id_val=step, options=settings))
    return panel


def with_legend(panel: Any, names: Sequence[str] = ()) -> Any:
    """A series that is named after a state gets its colour."""
    for name in names:
        if name in COLOURS:
            panel.override_by_name(name, properties({"color": fixed(name)}))
    return panel.legend(common.VizLegendOptions().show_legend(True))


def _in_one_colour(panel: Any, colour: str) -> Any:
    scheme = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(COLOURS[colour])
    return panel.color_scheme(scheme)


def _lines(queries: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [prometheus.Dataquery().expr(query).legend_format(legend).range() for legend, query in queries.items()]


def figure(frame: Frame, query: str, style: Style = WHOLE, colour: str = "text") -> Any:
    """The style goes on the query's result, so that "no data" stays grey."""
    panel = new_panel(stat, frame, [prometheus.Dataquery().expr(query).legend_format("{{text}}").instant()])
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).graph_mode(options.BigValueGraphMode.NONE)
    panel.text(common.VizTextDisplayOptions().value_size(30)).text_mode(options.BigValueTextMode.VALUE)
    return _in_one_colour(panel, "unknown").override_by_query("A", properties({"color": fixed(colour), **style}))


def notices(frame: Frame, query: str, style: Style) -> Any:
    """A line for each series, with its label `text`."""
    panel = figure(frame, query, style).text_mode(options.BigValueTextMode.NAME)
    return panel.text(common.VizTextDisplayOptions().value_size(17)).orientation(options.VizOrientation.HORIZONTAL)


def graph(frame: Frame, queries: Mapping[str, str], unit: str, stacked: bool = False) -> Any:
    """`queries` is by legend."""
    panel = new_panel(timeseries, frame, _lines(queries)).unit(unit).min(0).show_points(options.VisibilityMode.NEVER)
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    if unit == "percentunit":
        panel.max(1)
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(85).line_width(0)
    return with_legend(panel, list(queries))


def timeline(frame: Frame, legend: str, query: str, meanings: Mapping[int, tuple[str, str]]) -> Any:
    """A row for each series, whose values are keys of `meanings`."""
    panel = new_panel(statetimeline, frame, _lines({legend: query})).interval("1m").fill_opacity(100)
    return with_legend(panel).mappings(words(meanings)["mappings"]).show_value(options.VisibilityMode.NEVER)


def label_timeline(frame: Frame, query: str, row: str, text: str, colours: Mapping[str, str]) -> Any:
    """A row for each value of one label, which shows the values of another. It has no gaps unless the query does."""
    panel = new_panel(statetimeline, frame, [prometheus.Dataquery().expr(query).range().format(PromQueryFormat.TABLE)])
    panel.interval("1m").line_width(1).show_value(options.VisibilityMode.AUTO)
    panel.mappings(words({word: (word, colour) for word, colour in colours.items()})["mappings"])
    matrix = {"rowField": "Time", "columnField": row, "valueField": text, "emptyValue": "null"}
    panel.legend(common.VizLegendOptions().show_legend(False))
    return transformed(_in_one_colour(panel, "held"), ("groupingToMatrix", matrix))
