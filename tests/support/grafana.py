"""Runs a dashboard's queries as Grafana would send them."""

import json
import re

from scripts.servers import REPOSITORY

DASHBOARDS = {
    p.stem.removeprefix("gpuledger-"): json.loads(p.read_text()) for p in REPOSITORY.glob("dashboards/*.json")
}


class View:
    def __init__(self, server, name, seconds, end, **variables):
        self._server, self._seconds, self._end = server, seconds, end
        self.panels = {panel["title"]: panel for panel in DASHBOARDS[name]["panels"]}
        self.variables = {"__range": f"{seconds}s", "__range_s": seconds}
        for variable in DASHBOARDS[name]["templating"]["list"]:
            key = variable["name"]
            self.variables[key] = variables.get(key) or variable.get("allValue") or self._first_option(variable)

    def _first_option(self, variable):
        if variable["type"] != "query":
            return variable["query"]
        if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", query := self._filled(variable["query"])):
            return min(self._server.api(f"label/{listed[2]}/values", **{"match[]": listed[1]}))
        return min(self._server.query(query.removeprefix("query_result"), variable["name"], time=self._end))

    def _filled(self, query, **more):
        return re.sub(r"\$([a-z_]+)", lambda match: str((self.variables | more)[match[1]]), query)

    def rows(self, title, target=0):
        """Each series' labels and values."""
        panel = self.panels[title]
        target = panel["targets"][target]
        if target.get("instant"):
            rows = self._server.api("query", query=self._filled(target["expr"]), time=self._end)["result"]
            return [(row["metric"], [float(row["value"][1])]) for row in rows]
        step = max(60 * int(panel.get("interval", "0m")[:-1]), 15, self._seconds // 36_000 * 60)
        windows = {"__interval": f"{step}s", "__interval_ms": 1000 * step, "__rate_interval": f"{max(60, step + 15)}s"}
        span = {"start": self._end - self._seconds + step, "end": self._end, "step": step}
        rows = self._server.api("query_range", query=self._filled(target["expr"], **windows), **span)["result"]
        return [(row["metric"], [float(value) for _, value in row["values"]]) for row in rows]

    def figure(self, title):
        ((_, (value,)),) = self.rows(title)
        return value

    def column(self, title, label, target=0):
        return {labels.get(label, ""): values[-1] for labels, values in self.rows(title, target)}
