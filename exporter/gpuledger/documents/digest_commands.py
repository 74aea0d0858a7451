"""The commands that a digest prints. Whenever they are run, they read the same source and the same week."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

from gpuledger.inputs.times import Clock, Period
from gpuledger.outputs.name_mask import has_pseudonym


class SourceFlags(NamedTuple):
    common: tuple[str, ...] = ()
    """The source, its credentials, site.yml and the time zone."""
    cluster: str | None = None
    pseudonyms: tuple[str, ...] = ()


def flag(name: str, value: str) -> tuple[str, ...]:
    return (f"--{name}={value}",) if value.startswith("-") else (f"--{name}", value)


class Commands:
    def __init__(self, source: SourceFlags, clock: Clock, week: Period, hub_url: str = "") -> None:
        self._source, self._portal = source, hub_url.rstrip("/")
        self._week = {"since": clock.iso(week.since), "until": clock.iso(week.until)}
        self._since, self._until = flag("since", clock.iso(week.since)), flag("until", clock.iso(week.until))

    def report(self) -> str:
        source = self._source
        return self._line(source.cluster, "report", *self._since, *self._until, "--compare", *source.pseudonyms)

    def for_job(self, names: Mapping[str, str]) -> list[str]:
        """Users cannot read the pseudonym key, so it is named only where the job's own name needs it."""
        source, job = self._source, names["job"]
        pseudonyms = source.pseudonyms if has_pseudonym(job) else ()
        user = flag("user", names["user"]) if pseudonyms == source.pseudonyms else ()
        cluster = names["cluster"] or source.cluster
        return [
            self._line(cluster, "job", job, *user, *self._since, *self._until, *pseudonyms),
            self._line(cluster, "advise", job, *user, *self._until, *pseudonyms),
            *self.links("jobs", job, user=names["user"]),
        ]

    def links(self, *path: str, **parameters: str) -> list[str]:
        """To that page of the portal, if the site has one. It knows only real names."""
        if not self._portal or self._source.pseudonyms:
            return []
        query = urlencode(parameters or self._week)
        return [f"{self._portal}/{'/'.join(quote(part, safe='') for part in path)}?{query}"]

    def _line(self, cluster: str | None, *words: str) -> str:
        chosen = () if cluster is None else flag("cluster", cluster)
        return shlex.join(("gpuledger", *words, *self._source.common, *chosen))
