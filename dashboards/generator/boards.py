"""What all dashboards share: variables, and the links between them."""

import json
import re
from typing import Any

from gpuledger.assets import dashboard_settings
from gpuledger.settings.site import SiteSettings
from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
Board = dashboard.Dashboard


def choice(name: str, label: str, query: str, with_all: bool = False) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(label).datasource(SOURCE).query(query)
    variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)
    if with_all:  # `.*` also matches where the label is absent, as `cluster` may be
        variable.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, "All", "$__all"))
    return variable


def computed(name: str, query: str, label: str = "") -> dashboard.QueryVariable:
    """A hidden variable: a label of the query's result, or else its value, which must be a whole number."""
    variable = choice(name, name, f"query_result({query})").hide(model.VariableHide.HIDE_VARIABLE)
    variable.build().skip_url_sync = True
    return variable.regex(f'/{label}="([^"]+)"/' if label else r"/\} (\d+) /")


def _settings(used_in: str) -> list[Any]:
    """The defaults of site.yml, which `gpuledger assets` replaces. Only the price can be typed over."""
    site = SiteSettings()
    price = dashboard.TextBoxVariable("price").label(dashboard_settings.price_label(site))
    return [
        price.default_value(value) if name == "price" else dashboard.ConstantVariable(name).value(value)
        for name, value in dashboard_settings.values(site).items()
        if re.search(rf"\$\{{?{name}\b", used_in)
    ]


def board(title: str, description: str, span: str, variables: list[Any], panels: list[Any]) -> Board:
    others = dashboard.DashboardLink("").type(model.DashboardLinkType.DASHBOARDS).tags(["gpuledger"])
    result = (
        dashboard.Dashboard(f"GPUs: {title}")
        .uid(f"gpuledger-{title.lower()}")
        .description(description)
        .tags(["gpuledger"])
        .readonly()
        .time(f"now-{span}", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("cluster", "Cluster", "label_values(gpuledger_build_info, cluster)", with_all=True))
    )
    for variable in (*variables, *_settings(json.dumps([panel.build() for panel in panels], cls=JSONEncoder))):
        result.with_variable(variable)
    for panel in panels:
        result.with_panel(panel)
    return result


def link(title: str, *kept: str, **columns: str) -> dict[str, Any]:
    """To another dashboard, with some variables kept as they are and others set from a table's row."""
    shared = "".join(f"&${{{name}:queryparam}}" for name in ("datasource", "cluster", *kept))
    values = "".join(f"&var-{name}=${{__data.fields.{column}:percentencode}}" for name, column in columns.items())
    return {"links": [{"title": f"Open {title}", "url": f"/d/gpuledger-{title}?${{__url_time_range}}{shared}{values}"}]}
