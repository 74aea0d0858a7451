"""Splits a requeued job's series, whose counters go on, into its runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.history.client import Labels, pick

EDGES = ("job_run_start_timestamp_seconds", "job_run_end_timestamp_seconds")
_JOB = ("jobid", "user")
_NEGLIGIBLE = 1e-4
_LAST_SCRAPE_SECONDS = 600
"""A run's last seconds are scraped after its end."""


class PublishedRun(NamedTuple):
    started: float
    ended: float | None
    """Known only once another run has followed."""
    number: str
    payer: Labels


class RunSeries:
    def __init__(self, starts: Iterable[tuple[Labels, float]], ends: Iterable[tuple[Labels, float]]) -> None:
        ended = {pick(labels, *_JOB, "run"): at for labels, at in ends}
        self._runs: dict[tuple[str, ...], list[PublishedRun]] = defaultdict(list)
        for labels, at in sorted(starts, key=lambda series: series[1]):
            payer = {name: labels.get(name, "") for name in ("account", "partition")}
            self._runs[pick(labels, *_JOB)].append(
                PublishedRun(at, ended.get(pick(labels, *_JOB, "run")), labels["run"], payer)
            )

    def __bool__(self) -> bool:
        return bool(self._runs)

    def of(self, labels: Labels) -> list[PublishedRun]:
        """The earliest first. A job that has run only once has none."""
        return self._runs.get(pick(labels, *_JOB), [])

    def split(
        self, labels: Labels, since: float, amounts: Mapping[str, float], by_run: Mapping[str, Mapping[str, float]]
    ) -> Iterator[tuple[PublishedRun | None, Mapping[str, float]]]:
        """`amounts` are a holding's gains from `since` on. A first run has no counters, and gets the rest."""
        runs = self.of(labels)
        if not runs:
            yield None, amounts
            return
        rest = {field: amount - sum(own.get(field, 0) for own in by_run.values()) for field, amount in amounts.items()}
        earliest = next((run for run in runs[:-1] if (run.ended or since) > since - _LAST_SCRAPE_SECONDS), runs[-1])
        for run in runs:
            own = {field: by_run.get(run.number, {}).get(field, 0.0) for field in amounts}
            if run is earliest:
                own = {field: amount + rest[field] * (rest[field] > _NEGLIGIBLE) for field, amount in own.items()}
            yield run, own
