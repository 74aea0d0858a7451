"""History from Prometheus, or anything with its API. It needs the scraped series, and no recording rule."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

from gpuledger.common.promql import literal, quoted
from gpuledger.history import prometheus_job, series
from gpuledger.history.base import EVERYTHING, Filters, History, Progress, chosen
from gpuledger.history.client import Client, Labels, pick
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, JobHistory, UsageRecord
from gpuledger.history.window import REACH_SECONDS, Window
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import States

_USER = ("user", "account", "partition", "model")
_GAP_STEP_SECONDS = 300
_NEGLIGIBLE_SECONDS = 0.01
_USER_SERIES = "user_first_seen_timestamp_seconds"
_LONGEST_MATCHER = 3000
"""Characters. A proxy may refuse a longer URL, so the records are then filtered after they are fetched."""


class Prometheus(History):
    def __init__(self, client: Client, cluster: str | None = None, progress: Progress = iter) -> None:
        self.name = client.name if cluster is None else f"{client.name} (cluster {cluster!r})"
        self._client, self._progress = client, progress
        self._matchers = "" if cluster is None else f"cluster={quoted(cluster)}"

    def _windows(self, period: Period, length: float = DAY, nodes: str = "", users: str = "") -> Iterator[Window]:
        for piece in self._progress(list(period.pieces(length))):
            window = Window(self._client, piece, ", ".join(filter(None, (nodes, self._matchers))), period, users)
            if window.cards:
                yield from window.parts()

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        """Only the nodes and users that can pass the filters are fetched, but all of their series."""
        nodes, users = self._instances(period, filters), self._users(period, filters)
        if nodes == set() or users == set():
            return iter(())
        windows = self._windows(period, DAY, _one_of("instance", nodes), _one_of("user", users))
        return iter(sorted(chosen((use for w in windows for use in _uses(w)), filters), key=attrgetter("jobid")))

    def names(self, field: str, period: Period) -> set[str]:
        if field == "node":
            return {series.node_of({"instance": name}) for name in self._values("instance", "gpu_info", period)}
        return self._values(field, _USER_SERIES if field in _USER else "job_info", period)

    def _values(self, label: str, metric: str, period: Period, *matchers: str) -> set[str]:
        selector = f"gpuledger_{metric}{{{', '.join(filter(None, (*matchers, self._matchers)))}}}"
        return self._client.label_values(label, selector, period.since - REACH_SECONDS, period.until + REACH_SECONDS)

    def _instances(self, period: Period, filters: Filters) -> set[str] | None:
        """None stands for all."""
        if not filters.keys() & {"node", "model"}:
            return None
        found = self._values("instance", "gpu_info", period, _one_of("model", filters.get("model")))
        return {
            name for name in found if "node" not in filters or series.node_of({"instance": name}) in filters["node"]
        }

    def _users(self, period: Period, filters: Filters) -> set[str] | None:
        matchers = [_one_of(field, filters[field]) for field in ("user", "account", "partition") if field in filters]
        if "" not in filters.get("app", [""]):  # jobs that no scrape saw have no application, and no series
            return self._values("user", "job_info", period, *matchers, _one_of("app", filters["app"]))
        return self._values("user", _USER_SERIES, period, *matchers) if matchers else None

    def job(self, job_id: str, period: Period) -> JobHistory:
        return prometheus_job.fetch(self._client, self._matchers, job_id, period)

    def capacity(self, period: Period, steps: int) -> Capacity:
        length = period.seconds / steps
        result = [dict.fromkeys(States._fields, 0.0) for _ in range(steps)]
        cards, simulated = set(), False
        scraped: dict[tuple[str, ...], set[float]] = defaultdict(set)
        for window in self._windows(period, length / math.ceil(length / DAY)):
            step = min(steps - 1, int((sum(window.period) / 2 - period.since) / length))
            for labels, seconds in window.growth("gpu_seconds_total"):
                result[step][labels["state"]] += seconds
                cards.add(pick(labels, "uuid"))
            simulated = simulated or bool(window.last("simulated"))
        for piece in Period(period.since - REACH_SECONDS, period.until + REACH_SECONDS).pieces(7 * DAY):
            seen = f"count by (cluster, instance) (count_over_time(gpuledger_build_info{{{self._matchers}}}[5m]))"
            found = self._client.samples(seen, start=piece.since, end=piece.until, step=_GAP_STEP_SECONDS)
            for target, samples in found.items():
                scraped[pick(dict(target))].update(_ends_of_runs([at for at, _ in samples]))
        return Capacity(result, cards, simulated, _gaps(scraped, period))

    def devices(self, period: Period) -> list[DeviceInfo]:
        window = Window(
            self._client, Period(max(period.since, period.until - DAY), period.until), self._matchers, period
        )
        return list(series.devices({name: window.last(name) for name in series.FOR_DEVICES}).values())

    def seats(self) -> list[DeviceStatus]:
        now = time.time()
        vectors = {
            name: self._client.instant(f"gpuledger_{name}{{{self._matchers}}}", now) for name in series.FOR_STATUS
        }
        return series.seats(vectors, now)


def _one_of(label: str, values: Iterable[str] | None) -> str:
    names = quoted("|".join(literal(value) for value in sorted(values or ()) if value.isprintable()))
    return "" if values is None or len(names) > _LONGEST_MATCHER else f"{label}=~{names}"


def _uses(window: Window) -> Iterator[UsageRecord]:
    """Users' counters outlive jobs', so what they gained beyond the jobs' belongs to jobs that no scrape saw."""
    builder = series.RecordBuilder({name: window.last(name) for name in series.FOR_USES})
    ends = series.values(window.last("job_end_timestamp_seconds"), "jobid", "user")
    unexplained = _amounts(window, "user", _USER)
    by_run: dict[tuple[str, ...], dict[str, Counter[str]]] = defaultdict(dict)
    for key, (_, amounts) in _amounts(window, "job_run", (*series.HOLDING, "run")).items() if builder.runs else ():
        by_run[key[:-1]][key[-1]] = amounts
    for holding, (labels, amounts) in _amounts(window, "job", series.HOLDING).items():
        since, until = max(window.period.since, window.birth("job", labels)), window.period.until
        end = ends.get(pick(labels, "jobid", "user"), until)
        last_start = max([since, *(run.started for run in builder.runs.of(labels))])
        stretch = Period(min(since, until), min(until, end) if end > last_start else until)
        for use, own in builder.uses(labels, stretch, amounts, by_run.get(holding, {})):
            yield use
            if entry := unexplained.get((*pick(labels), *(getattr(use, name) for name in _USER))):
                entry[1].subtract({field: own.get(field, 0) for field in entry[1]})
    for labels, amounts in unexplained.values():
        use = builder.use(labels, *window.period, {field: max(0, amount) for field, amount in amounts.items()})
        if amounts["busy"] + amounts["idle"] + amounts["unmeasured"] > _NEGLIGIBLE_SECONDS:
            yield use


def _amounts(window: Window, who: str, names: Sequence[str]) -> dict[tuple[str, ...], tuple[Labels, Counter[str]]]:
    found: dict[tuple[str, ...], tuple[Labels, Counter[str]]] = {}
    for counter, field in series.JOB_COUNTERS.items():
        for labels, amount in window.growth(f"{who}_{counter}"):
            found.setdefault(pick(labels, *names), (labels, Counter()))[1].update({field or labels["state"]: amount})
    return found


def _ends_of_runs(times: list[float]) -> list[float]:
    """Thinned out, but with every pause of an hour kept as it is."""
    kept = times[:1]
    for at, following in pairwise(times):
        if following - kept[-1] >= REACH_SECONDS:
            kept += [at, following]
    return [*kept, times[-1]]


def _gaps(scraped: dict[tuple[str, ...], set[float]], period: Period) -> list[tuple[str, Period]]:
    return [
        (series.node_of({"instance": instance}), Period(before, after - _GAP_STEP_SECONDS))
        for (_, instance), times in sorted(scraped.items())
        for before, after in pairwise(sorted(times))
        if after - before > REACH_SECONDS and period.share_of(before, after)
    ]
