"""The settings of site.yml that the dashboards read, each from a variable of its own."""

import json
import math

from gpuledger.common.promql import quoted
from gpuledger.settings.site import SiteSettings

STUCK_CHECK_MINUTES = 5
"""The dashboards test for a stuck job this often, which is the window of the test's own rates."""
_SPOILT_CHECKS = 2
"""A missed scrape makes the rates on both sides of it read low, which must not clear a job."""


def values(site: SiteSettings) -> dict[str, str]:
    checks = math.ceil(site.stuck_after / 60 / STUCK_CHECK_MINUTES)
    return {
        "price": "" if site.price_per_gpu_hour is None else str(site.price_per_gpu_hour),
        "currency": site.currency,
        "scrape_job": quoted(site.scrape_job)[1:-1],
        "stuck_power_ratio": str(site.stuck_power_ratio),
        "stuck_memory_ratio": str(site.stuck_memory_ratio),
        "stuck_checks": str(checks),
        "stuck_window": str((checks + _SPOILT_CHECKS) * STUCK_CHECK_MINUTES),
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
    return json.dumps(dashboard, indent=1) + "\n"
