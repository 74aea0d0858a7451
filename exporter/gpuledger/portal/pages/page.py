"""What every page has: its reader, its period, its links, and the frame around it."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from gpuledger.analysis import missing_nodes
from gpuledger.common.errors import UsageError
from gpuledger.documents import charts
from gpuledger.hub import freshness
from gpuledger.hub.freshness import NodeState
from gpuledger.inputs.times import Clock, Period
from gpuledger.portal.access import Viewer
from gpuledger.portal.guards import HEADERS
from gpuledger.portal.pages.cache import Cache
from gpuledger.portal.urls import prefix_of
from gpuledger.settings.policy import OBSERVE, OFF

_Value = TypeVar("_Value")
MINUTE, TEN_MINUTES = 60, 600
PERIODS = {
    "24 hours": ("24h", None),
    "7 days": ("7d", None),
    "30 days": ("30d", None),
    "This month": ("this month", None),
    "Last month": ("last month", "this month"),
}
_POLICY = {"Content-Security-Policy": f"{HEADERS['Content-Security-Policy']}; script-src 'self'; connect-src 'self'"}
_LONGEST_PARAMETER = 300


def templates() -> Environment:
    return charts.templates("gpuledger.portal.pages")


class Page:
    def __init__(self, request: Request, view: Viewer) -> None:
        self.view, self.site = view, view.site
        self._cache: Cache = request.app.state.pages_cache
        self.prefix, self.clock = prefix_of(request), Clock.in_zone(view.site.timezone or None)
        self.path = str(request.scope["path"]).removeprefix(self.prefix)
        self.asked = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        for name, value in self.asked.items():
            if len(value) > _LONGEST_PARAMETER or not value.isprintable():
                raise UsageError(f"`{name:.40}` must be one line of at most {_LONGEST_PARAMETER} characters")
        self.cluster = self.asked.get("cluster")
        self.history = view.history(self.cluster)

    def use_period(self, usual: str) -> Period:
        """From the URL. Links made after this keep it."""
        self.asked.setdefault("since", usual)
        return self.clock.period(self.asked["since"], self.asked.get("until", "now"), usual)

    @property
    def typed_period(self) -> dict[str, str]:
        return {name: self.asked[name] for name in ("since", "until") if name in self.asked}

    def edges(self, period: Period) -> dict[str, str]:
        """For a link to another period than the page's."""
        return {"since": self.clock.iso(period.since), "until": self.clock.iso(period.until + 0.999)}

    def url(self, *parts: str, **parameters: object) -> str:
        """It keeps the cluster. A parameter that is None is left out."""
        given = {name: value for name, value in ({"cluster": self.cluster} | parameters).items() if value is not None}
        path = "/".join(quote(part, safe="") for part in parts)
        return f"{self.prefix}/{path}" + (f"?{urlencode(given)}" if given else "")

    def here(self, **changes: object) -> str:
        given = {name: value for name, value in (self.asked | changes).items() if value is not None}
        return f"{self.prefix}{quote(self.path)}" + (f"?{urlencode(given)}" if given else "")

    def jobs_url(self, **parameters: object) -> str:
        """The jobs behind a figure of this page's period."""
        return self.url("jobs", **(self.typed_period | parameters))

    def job_url(self, job: str, user: str | None = None, cluster: str | None = None) -> str:
        return self.url("jobs", job, user=user, cluster=cluster or self.cluster)

    def grafana_url(self, dashboard: str, **variables: str) -> str | None:
        """For admins, since whoever may open it sees everyone's jobs."""
        if not (self.site.grafana_url and self.view.is_admin):
            return None
        given = {f"var-{name}": value for name, value in ({"cluster": self.cluster} | variables).items() if value}
        return f"{self.site.grafana_url.rstrip('/')}/d/gpuledger-{dashboard}?{urlencode(given)}"

    def shared(self, key: Hashable, make: Callable[[], _Value], longest: float = MINUTE) -> _Value:
        """Cached for all admins, or for all others. So for those it must have nothing of any job."""
        return self._cache.get((key, self.cluster, self.view.is_admin), make, longest)

    def own(self, key: Hashable, make: Callable[[], _Value], longest: float = MINUTE) -> _Value:
        """Cached for those who see the same jobs as this reader."""
        return self.shared((key, self.view.audience), make, longest)

    @property
    def has_policy(self) -> bool:
        return self.site.policy.mode not in ((OFF,) if self.view.is_admin else (OFF, OBSERVE))

    @cached_property
    def nodes(self) -> list[NodeState]:
        """Of all clusters."""
        return self._cache.get(("nodes", self.view.is_admin), self.view.history().nodes, MINUTE)

    @property
    def nodes_here(self) -> list[NodeState]:
        return [node for node in self.nodes if self.cluster in (None, node.cluster)]

    def render(self, template: str, title: str, **values: Any) -> Response:
        missing = [
            {"node": node.name, "cluster": node.cluster, "gpus": None if node.until is None else len(node.cards)}
            for node in self.nodes_here
            if node.is_missing
        ]
        frame = {
            "page": self,
            "prefix": self.prefix,
            "periods": PERIODS,
            "clusters": sorted({node.cluster for node in self.nodes} - {""}),
            "is_simulated": any(node.simulated for node in self.nodes_here),
            "has_no_nodes": all(node.state == freshness.RETIRED for node in self.nodes),
            "missing": missing_nodes.sentences(missing),
            "roles": self.view.role_choices(),
        }
        return HTMLResponse(templates().get_template(template).render(frame | values, title=title), headers=_POLICY)


PageOf = Annotated[Page, Depends(Page)]
