"""History from Prometheus, or anything with its API. It needs the scraped series, and no recording rule."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from gpuledger.history import prometheus_job, series
from gpuledger.history.client import Client, Labels, pick
from gpuledger.history.records import Capacity, Device, JobHistory, Seat, Use
from gpuledger.history.window import REACH_SECONDS, Window
from gpuledger.ledger.accounts import States
from gpuledger.promql import quoted
from gpuledger.times import DAY, Period

Progress = Callable[[Sequence[Period]], Iterable[Period]]
_USER = ("user", "account", "partition", "model")
_GAP_STEP_SECONDS = 300
_NEGLIGIBLE_SECONDS = 0.01


class Prometheus:
    def __init__(self, client: Client, cluster: str | None = None, progress: Progress = iter) -> None:
        self.name = client.name if cluster is None else f"{client.name} (cluster {cluster!r})"
        self._client, self._progress = client, progress
        self._matchers = "" if cluster is None else f"cluster={quoted(cluster)}"

    def _windows(self, period: Period, length: float = DAY) -> Iterator[Window]:
        for piece in self._progress(list(period.pieces(length))):
            window = Window(self._client, piece, self._matchers, period)
            if window.cards:
                yield from window.parts()

    def uses(self, period: Period) -> Iterator[Use]:
        return iter(sorted((use for window in self._windows(period) for use in _uses(window)), key=lambda u: u.jobid))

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

    def devices(self, period: Period) -> list[Device]:
        window = Window(
            self._client, Period(max(period.since, period.until - DAY), period.until), self._matchers, period
        )
        return list(series.devices({name: window.last(name) for name in series.FOR_DEVICES}).values())

    def seats(self) -> list[Seat]:
        now = time.time()
        vectors = {
            name: self._client.instant(f"gpuledger_{name}{{{self._matchers}}}", now) for name in series.FOR_SEATS
        }
        return series.seats(vectors, now)


def _uses(window: Window) -> Iterator[Use]:
    """Users' counters outlive jobs', so what they gained beyond the jobs' belongs to jobs that no scrape saw."""
    describer = series.Describer({name: window.last(name) for name in series.FOR_USES})
    ends = series.values(window.last("job_end_timestamp_seconds"), "jobid", "user")
    unexplained = _amounts(window, "user", _USER)
    for labels, amounts in _amounts(window, "job", series.HOLDING).values():
        since, until = max(window.period.since, window.birth("job", labels)), window.period.until
        end = ends.get(pick(labels, "jobid", "user"), until)
        use = describer.use(labels, since, min(until, end) if end > since else until, amounts)
        if use.held:
            yield use
            if entry := unexplained.get((*pick(labels), *(getattr(use, name) for name in _USER))):
                entry[1].subtract({field: amounts[field] for field in entry[1]})
    for labels, amounts in unexplained.values():
        use = describer.use(labels, *window.period, {field: max(0, amount) for field, amount in amounts.items()})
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
