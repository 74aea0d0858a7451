"""The settings of site.yml that the dashboards read, each from a variable of its own."""

import json

from gpuledger.common.promql import quoted
from gpuledger.settings.site import SiteSettings

_RANGE = "since=@${__from:date:seconds}&until=@${__to:date:seconds}"
_PORTAL_PAGES = {
    "cluster": f"/cluster?{_RANGE}",
    "users": f"/accounts?{_RANGE}",
    "user": f"/users/${{user:percentencode}}?{_RANGE}",
    "job": "/jobs/${jobid:percentencode}?user=${user:percentencode}",
    "node": f"/nodes?{_RANGE}",
    "health": f"/nodes?{_RANGE}",
}


def values(site: SiteSettings) -> dict[str, str]:
    return {
        "price": "" if site.price_per_gpu_hour is None else str(site.price_per_gpu_hour),
        "currency": site.currency,
        "scrape_job": quoted(site.scrape_job)[1:-1],
        "xid_seconds": f"{site.xid_window:.0f}",
    }


def price_label(site: SiteSettings) -> str:
    return f"{site.currency} per GPU-hour"


def applied(text: str, site: SiteSettings) -> str:
    """A dashboard's JSON with the site's values."""
    dashboard, settings = json.loads(text), values(site)
    for variable in dashboard["templating"]["list"]:
        if (value := settings.get(variable["name"])) is not None:
            variable |= {"query": value, "current": {"text": value, "value": value}}
        if variable["name"] == "price":
            variable["label"] = price_label(site)
    if site.hub_url:
        page = _PORTAL_PAGES[dashboard["uid"].removeprefix("gpuledger-")]
        link = {"title": "Open in the portal", "type": "link", "icon": "external link", "targetBlank": False}
        dashboard["links"].append(link | {"url": site.hub_url.rstrip("/") + page})
    return json.dumps(dashboard, indent=1) + "\n"
