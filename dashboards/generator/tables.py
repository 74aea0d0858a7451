"""Panels that join several instant queries by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import barchart, common, prometheus, table
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator.boards import link
from dashboards.generator.panels import Frame, new_panel, transformed, with_legend
from dashboards.generator.styles import NOTHING, Style, properties, words

_WIDTHS = {"GPU": 85, "Job": 100, "User": 115, "Node": 115, "Model": 200, "Fault": 250, "Error": 220, "State": 125}


class Column(NamedTuple):
    heading: str
    query: str
    style: Style


def _joined(kind: Any, frame: Frame, labels: Mapping[str, str], queries: Mapping[str, str]) -> Any:
    rows = [prometheus.Dataquery().expr(query).instant().format(PromQueryFormat.TABLE) for query in queries.values()]
    values = [f"Value #{chr(65 + i)}" for i in range(len(queries))] if len(queries) > 1 else ["Value"]
    names = {**labels, **dict(zip(values, queries, strict=True))}
    return transformed(
        new_panel(kind, frame, rows),
        ("merge", {}),
        ("filterFieldsByName", {"include": {"names": list(names)}}),
        ("organize", {"indexByName": {name: i for i, name in enumerate(names)}, "renameByName": names}),
    )


def _sorted(panel: Any, heading: str, descending: bool) -> Any:
    return transformed(panel, ("sortBy", {"sort": [{"field": heading, "desc": descending}]}))


def bars(frame: Frame, label: str, queries: Mapping[str, str]) -> Any:
    """A stacked bar for each value of a label. They lie flat, which leaves room for the labels on a phone."""
    panel = _joined(barchart, frame, {label: label}, queries).unit("locale").decimals(0).x_field(label)
    panel.stacking(options.StackingMode.NORMAL).orientation(options.VizOrientation.HORIZONTAL)
    return with_legend(_sorted(panel.show_value(options.VisibilityMode.NEVER), label, True), list(queries))


def listing(frame: Frame, labels: Mapping[str, str], columns: Sequence[Column], order: str = "") -> Any:
    """`labels` maps to headings. The rows rise by the label's heading in `order`, or fall by the first column."""
    panel = _joined(table, frame, labels, {column.heading: column.query for column in columns}).min_width(80)
    _sorted(panel, order or columns[0].heading, not order)
    links = {"User": link("user", user="User"), "Node": link("node", instance="Node")}
    links["Job"] = link("job", jobid="Job", user="User") if "user" in labels else link("job", "user", jobid="Job")
    for heading in labels.values():
        width = (
            {"custom.width": _WIDTHS[heading]} if heading == "GPU" else {"custom.minWidth": _WIDTHS.get(heading, 150)}
        )
        styled(panel, heading, {"noValue": "-", **width, **links.get(heading, {})})
    for column in columns:
        fits = {"custom.minWidth": 42 + 7 * len(column.heading)}
        styled(panel, column.heading, {"noValue": "-", **words({NOTHING: ("-", "text")}), **fits, **column.style})
    return panel


def styled(panel: Any, heading: str, style: Style) -> Any:
    return panel.override_by_name(heading, properties(style))


def with_totals(panel: Any, columns: Sequence[Column], summed: Sequence[str]) -> Any:
    """Leaves out the rows with nothing in the first of these columns: series outlive their last use."""
    nothing = {"fieldName": summed[0], "config": {"id": "equal", "options": {"value": 0}}}
    transformed(panel, ("filterByValue", {"type": "exclude", "match": "any", "filters": [nothing]}))
    fields = [f"Value #{chr(65 + i)}" for i, column in enumerate(columns) if column.heading in summed]
    return panel.footer(common.TableFooterOptions().show(True).reducer(["sum"]).fields(fields))
