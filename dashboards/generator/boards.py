"""What all dashboards share: variables, and the links between them."""

from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
Board = dashboard.Dashboard


def choice(name: str, label: str, query: str, with_all: bool = False) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(label).datasource(SOURCE).query(query)
    variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)
    if with_all:  # `.*` also matches where the label is absent, as `cluster` may be
        variable.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, "All", "$__all"))
    return variable


def board(title: str, description: str, span: str, variables: list[Any], panels: list[Any]) -> Board:
    result = (
        dashboard.Dashboard(f"GPUs: {title}")
        .uid(f"gpuledger-{title.lower()}")
        .description(description)
        .tags(["gpuledger"])
        .readonly()
        .time(f"now-{span}", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard.DashboardLink("").type(model.DashboardLinkType.DASHBOARDS).tags(["gpuledger"]))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("cluster", "Cluster", "label_values(gpuledger_build_info, cluster)", with_all=True))
    )
    for variable in variables:
        result.with_variable(variable)
    for panel in panels:
        result.with_panel(panel)
    return result


def link(title: str, **columns: str) -> dict[str, Any]:
    """To another dashboard, with its variables set from a table's row."""
    values = "".join(f"&var-{name}=${{__data.fields.{column}:percentencode}}" for name, column in columns.items())
    shared = "${__url_time_range}&${datasource:queryparam}&${cluster:queryparam}"
    return {"links": [{"title": f"Open {title}", "url": f"/d/gpuledger-{title}?{shared}{values}"}]}
