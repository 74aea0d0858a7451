"""History from Prometheus, or anything with its API. It needs the scraped series, and no recording rule."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from gpuledger.common.promql import quoted
from gpuledger.history import prometheus_job, prometheus_nodes, series
from gpuledger.history.base import EVERYTHING, Filters, History, Progress, chosen
from gpuledger.history.client import Client, Labels, pick
from gpuledger.history.periods import REACH_SECONDS
from gpuledger.history.prometheus_nodes import card_of, node_name, one_of, selector
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    KnownCard,
    NodeCapacity,
    NodeName,
    Steps,
    UsageRecord,
    added,
)
from gpuledger.history.window import Target, Window
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES, States

_USER = ("user", "account", "partition", "model")
_NEGLIGIBLE_SECONDS = 0.01
_USER_SERIES = "user_first_seen_timestamp_seconds"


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
        windows = self._windows(period, DAY, one_of("instance", nodes), one_of("user", users))
        return iter(sorted(chosen((use for w in windows for use in _uses(w)), filters), key=attrgetter("jobid")))

    def names(self, field: str, period: Period) -> set[str]:
        if field == "node":
            return {series.node_of({"instance": name}) for name in self._values("instance", "gpu_info", period)}
        return self._values(field, _USER_SERIES if field in _USER else "job_info", period)

    def _values(self, label: str, metric: str, period: Period, *matchers: str) -> set[str]:
        wanted = selector(metric, *matchers, self._matchers)
        return self._client.label_values(label, wanted, period.since - REACH_SECONDS, period.until + REACH_SECONDS)

    def _instances(self, period: Period, filters: Filters) -> set[str] | None:
        """None stands for all."""
        if not filters.keys() & {"node", "model"}:
            return None
        found = self._values("instance", "gpu_info", period, one_of("model", filters.get("model")))
        return {
            name for name in found if "node" not in filters or series.node_of({"instance": name}) in filters["node"]
        }

    def _users(self, period: Period, filters: Filters) -> set[str] | None:
        matchers = [one_of(field, filters[field]) for field in ("user", "account", "partition") if field in filters]
        if "" not in filters.get("app", [""]):  # jobs that no scrape saw have no application, and no series
            return self._values("user", "job_info", period, *matchers, one_of("app", filters["app"]))
        return self._values("user", _USER_SERIES, period, *matchers) if matchers else None

    def job(self, job_id: str, period: Period) -> JobHistory:
        return prometheus_job.fetch(self._client, self._matchers, job_id, period)

    def faults(self, period: Period) -> list[Fault]:
        return list({fault for window in self._windows(period) for fault in prometheus_job.faults(window)})

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        return prometheus_job.hosts(self._client, f"jobid={quoted(jobid)}, {self._matchers}", life)

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        users = one_of("user", self._users(period, filters))
        return prometheus_job.host_totals(self._client, ", ".join(filter(None, (users, self._matchers))), period)

    def _stepped(self, period: Period, steps: int, nodes: str = "", users: str = "") -> Iterator[tuple[int, Window]]:
        """The windows, each with the number of the step that it lies in. One step has the windows of `uses`."""
        length = period.seconds / steps
        for window in self._windows(period, DAY if steps == 1 else length / math.ceil(length / DAY), nodes, users):
            yield min(steps - 1, int((sum(window.period) / 2 - period.since) / length)), window

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        result = added((), steps, HELD_STATES)
        nodes, users = self._instances(period, filters), self._users(period, filters)
        for step, window in self._stepped(period, steps, one_of("instance", nodes), one_of("user", users)):
            for state, seconds in _held(window, filters):
                result[step][state] += seconds
        return result

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        users = selector(_USER_SERIES, one_of("partition", partitions), self._matchers)
        found: set[NodeName] = set()
        for piece in period.pieces(DAY):
            query = f"count by (cluster, instance, partition) (last_over_time({users}[{math.ceil(piece.seconds)}s]))"
            for labels, _ in self._client.instant(query, piece.until):
                if labels.get("partition", "") in partitions:
                    found.add((labels.get("cluster", ""), series.node_of(labels)))
        return found

    def capacity(self, period: Period, steps: int) -> Capacity:
        sums: dict[Target, dict[str, Steps]] = defaultdict(
            lambda: defaultdict(lambda: added((), steps, States._fields))
        )
        cards: dict[Target, dict[str, KnownCard]] = defaultdict(dict)
        simulated = False
        for step, window in self._stepped(period, steps):
            described = series.descriptions(window.last("gpu_info"), "uuid")
            for labels, seconds in window.growth("gpu_seconds_total"):
                card = card_of({**described[pick(labels, "uuid")], **labels}, window.birth("gpu", labels))
                card = cards[pick(labels)].setdefault(card.uuid, card)
                sums[pick(labels)][card.model][step][labels["state"]] += seconds
            simulated = simulated or bool(window.last("simulated"))
        nodes = self._nodes(period, cards, sums)
        return Capacity(
            added((each for models in sums.values() for each in models.values()), steps, States._fields),
            {(*target, uuid) for target, own in cards.items() for uuid in own},
            simulated,
            [(n.node, gap) for n in nodes for gap in n.gaps if gap.seconds > REACH_SECONDS and period.share_of(*gap)],
            nodes,
        )

    def _nodes(
        self, period: Period, cards: dict[Target, dict[str, KnownCard]], sums: dict[Target, dict[str, Steps]]
    ) -> list[NodeCapacity]:
        around = Period(period.since - REACH_SECONDS, period.until + REACH_SECONDS)
        scraped, nodes = prometheus_nodes.scraped(self._client, self._matchers, around), []
        for target, own in sorted(cards.items()):
            runs = scraped.get(target, [period])
            known = [card._replace(since=max(card.since, runs[0].since)) for card in own.values()]
            times = Period(runs[0].since, runs[-1].until), prometheus_nodes.pauses(runs)
            nodes.append(NodeCapacity(target[0], node_name(target), known, dict(sums[target]), *times, is_scraped=True))
        uuids = {uuid for own in cards.values() for uuid in own}
        return [*nodes, *prometheus_nodes.silent(self._client, self._matchers, period.since, cards.keys(), uuids)]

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


def _held(window: Window, filters: Filters) -> Iterator[tuple[str, float]]:
    """States and their seconds. Users' counters take the fewest queries, but name no application."""
    if "app" in filters:
        yield from ((state, getattr(use, state)) for use in chosen(_uses(window), filters) for state in HELD_STATES)
        return
    for labels, seconds in window.growth("user_gpu_seconds_total"):
        known = {**labels, "node": series.node_of(labels)}
        if all(known.get(field, "") in values for field, values in filters.items()):
            yield labels["state"], seconds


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
