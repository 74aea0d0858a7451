"""Runs a dashboard's queries as Grafana would send them."""

import json
import re

from gpuledger.assets import dashboard_settings

from scripts.servers import REPOSITORY

DASHBOARDS = {
    p.stem.removeprefix("gpuledger-"): json.loads(p.read_text()) for p in REPOSITORY.glob("dashboards/*.json")
}


class View:
    """The range counts as a relative one that ends now. `site` is applied as `gpuledger assets` does it."""

    def __init__(self, server, name, seconds, end, site=None, **variables):
        self._server, self._seconds, self._end = server, seconds, end
        dashboard = DASHBOARDS[name]
        if site:
            dashboard = json.loads(dashboard_settings.applied(json.dumps(dashboard), site))
        self.variables = {"__range": f"{seconds}s", "__range_s": seconds}
        for variable in dashboard["templating"]["list"]:
            key = variable["name"]
            self.variables[key] = variables.get(key) or variable.get("allValue") or self._default(variable)
        self.panels = {self._filled(panel["title"]): panel for panel in dashboard["panels"]}

    def _default(self, variable):
        if variable["type"] != "query":
            return variable["query"]
        if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", query := self._filled(variable["query"])):
            options = self._server.api(f"label/{listed[2]}/values", **{"match[]": listed[1]})
        else:
            rows = self._server.api("query", query=query.removeprefix("query_result"), time=self._end)["result"]
            labels = (",".join(f'{name}="{value}"' for name, value in row["metric"].items()) for row in rows)
            lines = (f"{{{text}}} {row['value'][1]} {self._end}" for text, row in zip(labels, rows, strict=True))
            options = [found[1] for line in lines if (found := re.search(variable["regex"][1:-1], line))]
        return "|".join(options) if variable.get("includeAll") else min(options, default="")

    def _filled(self, query, **more):
        values = self.variables | more
        return re.sub(r"\$([a-z_]+)|\$\{([a-z_]+)\}", lambda match: str(values[match[1] or match[2]]), query)

    def span(self, title):
        """The start and end of a panel's time axis."""
        panel = self.panels[title]
        length, shift = (60 * int(self._filled(panel.get(key, "0m"))[:-1]) for key in ("timeFrom", "timeShift"))
        return self._end - shift - (length or self._seconds), self._end - shift

    def series(self, title, target=0):
        """Each series' labels, and its values by time."""
        panel = self.panels[title]
        target = panel["targets"][target]
        if target.get("instant"):
            rows = self._server.api("query", query=self._filled(target["expr"]), time=self._end)["result"]
            return [(row["metric"], {self._end: float(row["value"][1])}) for row in rows]
        start, end = self.span(title)
        step = max(60 * int(panel.get("interval", "0m")[:-1]), 15, int(end - start) // 36_000 * 60)
        windows = {"__interval": f"{step}s", "__interval_ms": 1000 * step, "__rate_interval": f"{max(60, step + 15)}s"}
        query = self._filled(target["expr"], **windows)
        rows = self._server.api("query_range", query=query, start=start + step, end=end, step=step)["result"]
        return [(row["metric"], {at: float(value) for at, value in row["values"]}) for row in rows]

    def rows(self, title, target=0):
        """Each series' labels and values."""
        return [(labels, list(values.values())) for labels, values in self.series(title, target)]

    def everything(self, of_the_hub=False):
        """The rows of each query, by its panel's title and its number."""
        panels = {title: panel for title, panel in self.panels.items() if title.endswith("(hub)") == of_the_hub}
        targets = ((title, i) for title, panel in panels.items() for i in range(len(panel["targets"])))
        return {target: self.rows(*target) for target in targets}

    def figure(self, title):
        ((_, (value,)),) = self.rows(title)
        return value

    def shown(self, title):
        """A tile's word, where it has one for its value."""
        (override,) = self.panels[title]["fieldConfig"]["overrides"]
        style = {entry["id"]: entry["value"] for entry in override["properties"]}
        words = style["mappings"][0]["options"] if "mappings" in style else {}
        value = self.figure(title)
        return words.get(f"{value:g}", {"text": value})["text"]

    def column(self, title, label, target=0):
        """The last values by a label. `target` may be a table's heading."""
        if isinstance(target, str):
            (organize,) = (step for step in self.panels[title]["transformations"] if step["id"] == "organize")
            (field,) = (old for old, new in organize["options"]["renameByName"].items() if new == target)
            target = 0 if field == "Value" else ord(field[-1]) - ord("A")
        return {labels.get(label, ""): values[-1] for labels, values in self.rows(title, target)}

    def states(self, title, label):
        """What each row of a timeline shows at its end."""
        words = self.panels[title]["fieldConfig"]["defaults"]["mappings"][0]["options"]
        return {row: words[f"{value:g}"]["text"] for row, value in self.column(title, label).items()}
