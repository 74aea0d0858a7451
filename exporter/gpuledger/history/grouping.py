"""One pass over a period's usage records, which keeps only sums and so takes any number of jobs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import chain, count
from operator import add, attrgetter
from typing import Any

from gpuledger.definitions import wasted
from gpuledger.definitions.idle import efficiency, was_used
from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import Totals, app_of, by_device, jobs_of, main_run, name_of, of_job

GROUPINGS = ("user", "cluster", "account", "partition", "app", "model")
_group_of = attrgetter(*GROUPINGS)
_OF_A_RUN = ("account", "partition")
_PAYERS = ("account", "partition", "account,partition")
EFFICIENCY_BANDS = 10
TOTALS_FIELDS = tuple(field.name for field in fields(Totals))
_values_of = attrgetter(*TOTALS_FIELDS)
_FIGURES = ("jobs_by_efficiency", "seconds_by_efficiency", "unseen_seconds", "job_rows")


class GroupedTotals:
    def __init__(self, uses: Iterable[UsageRecord], keep_jobs: float = 0) -> None:
        """`keep_jobs` is how many of the most wasteful jobs are kept one by one."""
        self._groups: dict[tuple[object, ...], Totals] = defaultdict(Totals)
        self._other_runs: dict[str, dict[tuple[object, ...], Totals]] = {by: defaultdict(Totals) for by in _PAYERS}
        """A requeued job counts once in all, and once for each account and partition that it ran in."""
        self.jobs_by_efficiency = [0] * EFFICIENCY_BANDS
        self.seconds_by_efficiency = [0.0] * EFFICIENCY_BANDS
        self.unseen_seconds = 0.0
        self.job_rows = 0
        """How many `worst_jobs` would give with no limit, if it keeps any."""
        self._worst: list[tuple[tuple[float, float], int, list[UsageRecord]]] = []
        order = count()
        for parts in jobs_of(uses):
            whole = self._enter_one(parts[0]) if len(parts) == 1 else self._enter_several(parts)
            if not parts[0].jobid:
                self.unseen_seconds += whole.held
            elif (share := efficiency(whole.busy, whole.idle, whole.stuck)) is not None:
                band = min(EFFICIENCY_BANDS - 1, int(EFFICIENCY_BANDS * share))
                self.jobs_by_efficiency[band] += 1
                self.seconds_by_efficiency[band] += whole.busy + whole.idle
            if keep_jobs:
                self.job_rows += 1
                push = heapq.heappush if len(self._worst) < keep_jobs else heapq.heappushpop
                push(self._worst, (wasted.rank(whole), -next(order), parts))

    def _enter_one(self, use: UsageRecord) -> UsageRecord:
        totals = self._groups[_group_of(use)]
        totals.add_time(use)
        if use.jobid:
            totals.jobs += 1
            totals.gpus_allocated += 1
            totals.gpus_used += was_used(use)
        return use

    def _enter_several(self, parts: list[UsageRecord]) -> Totals:
        """A job on two GPU models is counted as a job under the first."""
        runs, whole = runs_of(parts) if parts[0].jobid else [parts], Totals()
        for run in runs:
            app = app_of(run) or app_of(parts)
            for use in run:
                self._groups[_group_of(use._replace(app=app))].add_time(use)
                whole.add_time(use)
        if not parts[0].jobid:
            return whole
        main = main_run(runs)
        app = app_of(main) or app_of(parts)
        for number, uses in enumerate(by_device(main)):
            totals = self._groups[_group_of(uses[0]._replace(app=app))]
            totals.jobs += number == 0
            totals.gpus_allocated += 1
            totals.gpus_used += any(map(was_used, uses))
        for by in _PAYERS if len(runs) > 1 else ():
            payer_of = attrgetter(*by.split(","))
            others = {payer_of(run[0]): run for run in runs}
            del others[payer_of(main[0])]
            for run in others.values():
                counted, key = of_job(run), _group_of(run[0]._replace(app=app_of(run) or app_of(parts)))
                self._other_runs[by][key].add(Totals(counted.jobs, counted.gpus_allocated, counted.gpus_used))
        return whole

    def as_plain(self) -> dict[str, Any]:
        """For JSON. `add_plain` takes it."""
        return {
            "groups": [(key, _values_of(totals)) for key, totals in self._groups.items()],
            "other_runs": [
                (by, key, _values_of(totals))
                for by, groups in self._other_runs.items()
                for key, totals in groups.items()
            ],
            **{name: getattr(self, name) for name in _FIGURES},
            "worst": self._worst,
        }

    def add_plain(self, plain: Mapping[str, Any]) -> None:
        """Of other jobs than its own."""
        for key, values in plain["groups"]:
            self._groups[tuple(key)].add(Totals(*values))
        for by, key, values in plain["other_runs"]:
            self._other_runs[by][tuple(key)].add(Totals(*values))
        self.jobs_by_efficiency = list(map(add, self.jobs_by_efficiency, plain["jobs_by_efficiency"]))
        self.seconds_by_efficiency = list(map(add, self.seconds_by_efficiency, plain["seconds_by_efficiency"]))
        self.unseen_seconds += plain["unseen_seconds"]
        self.job_rows += plain["job_rows"]
        self._worst += ((tuple(rank), order, [*map(UsageRecord._make, parts)]) for rank, order, parts in plain["worst"])

    def by(self, grouping: str) -> dict[str, Totals]:
        return {name: totals for (name,), totals in self.grouped([grouping]).items()}

    def grouped(self, groupings: Sequence[str]) -> dict[tuple[str, ...], Totals]:
        found: dict[tuple[str, ...], Totals] = defaultdict(Totals)
        places = [GROUPINGS.index(grouping) for grouping in groupings]
        other_runs = self._other_runs.get(",".join(name for name in _OF_A_RUN if name in groupings), {})
        for key, totals in chain(self._groups.items(), other_runs.items()):
            found[tuple(str(key[place]) for place in places)].add(totals)
        return dict(found)

    def total(self) -> Totals:
        whole = Totals()
        for totals in self._groups.values():
            whole.add(totals)
        return whole

    def worst_jobs(self) -> list[tuple[dict[str, str], Totals]]:
        return [
            (
                {"job": name_of(parts), "jobid": parts[0].jobid, "user": parts[0].user}
                | {"app": app_of(parts), "cluster": parts[0].cluster},
                of_job(parts),
            )
            for *_, parts in sorted(self._worst, reverse=True)
        ]
