"""One reading of Slurm: the present, what was left open, and then some of the past that has not been read."""

import json
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from gpuledger.common.errors import Problem
from gpuledger.history.scheduler_records import (
    EVENTS,
    JOBS,
    NODES,
    QUEUE,
    RESERVATIONS,
    Downtime,
    ScheduledRun,
    SchedulerNode,
)
from gpuledger.hub import leaders
from gpuledger.hub.database import Database, DatabaseProblem
from gpuledger.hub.slurm import matching, schedulers, store
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.slurm.source import Source
from gpuledger.hub.stretches import Window, without

_Item = TypeVar("_Item")
_DAY = 86400
_READ_AGAIN_SECONDS = 600
"""sacct lags the controller."""
_WHOLE_DAY_EVERY = 6 * 3600
"""The last day is read again, for the drains and waits that reached slurmdbd late."""
_ASKED_AGAIN_FOR = 7 * _DAY
"""A run that Slurm has no record of. The controller keeps its records while it cannot reach slurmdbd."""
_IDS_IN_A_CALL, _MOST_CALLS_BY_ID, _ROWS_IN_A_TRANSACTION = 200, 5, 2000


def lots(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


class Reader:
    def __init__(self, database: Database, source: Source, name: str, interval: float, kept_for: float) -> None:
        """`name` tells this hub from others. Nothing older than `kept_for` seconds is read."""
        self._database, self._source, self._name = database, source, name
        self._interval, self._kept_for = max(1, round(interval)), round(kept_for)
        self._id: int | None = None
        self._nodes: dict[str, SchedulerNode] = {}
        self._asked: set[str] = set()

    def steps(self, now: int | None = None) -> Iterator[None]:
        """It yields before each further day of the past, so that the caller can rest, or leave that for later."""
        now = int(time.time()) if now is None else now
        try:
            yield from self._read(now)
        except Problem as problem:
            if not isinstance(problem, DatabaseProblem):
                with self._database.writing() as db:
                    schedulers.note_failure(db, self._id, self._name, now, self._interval, str(problem))
            raise

    def _read(self, now: int) -> Iterator[None]:
        name = self._source.name()
        with self._database.writing() as db:
            self._id = schedulers.claim(db, name, self._name, now, self._interval)
        if not (self._id and (scheduler := self._survey(self._id, name, now))):
            return
        # The present comes first, so that it is not kept waiting by a long past.
        is_due_again = scheduler.read_at // _WHOLE_DAY_EVERY != now // _WHOLE_DAY_EVERY
        start = 0 if is_due_again else min(now, scheduler.read_at) - _READ_AGAIN_SECONDS
        recent = max(scheduler.since, now - _DAY, start), now
        seen = self._read_window(scheduler, recent, is_present=True)
        if JOBS not in scheduler.hidden:
            self._follow_up(scheduler, seen, now)
        matching.match_all(self._database, scheduler)
        leaders.keep(self._database, scheduler.cluster, self._source.coordinators(), self._interval)
        while past := self._unread(scheduler, now):
            yield
            self._read_window(scheduler, past)
            matching.match_all(self._database, scheduler)
        if JOBS not in scheduler.hidden:
            self._ask_for_older_runs(scheduler, now)

    def _ask_for_older_runs(self, scheduler: Scheduler, now: int) -> None:
        """Once for each, as for those that a node delivers after a long outage."""
        with self._database.reading() as db:
            old = matching.unmatched(db, scheduler, (scheduler.since, now - _ASKED_AGAIN_FOR))
        self._asked &= old
        for lot in islice(lots(sorted(filter(str.isdecimal, old - self._asked)), _IDS_IN_A_CALL), _MOST_CALLS_BY_ID):
            self._ask_for(scheduler, lot, now)
            self._asked.update(lot)

    def _ask_for(self, scheduler: Scheduler, jobids: list[str], now: int) -> set[str]:
        """An array's ID brings all of its tasks, and an ID that has come round again its earlier jobs."""
        found = (run for run in self._source.runs_of(jobids) if run.jobid in jobids)
        return self._keep(scheduler, (run for run in found if (run.end or now) >= scheduler.since))

    def _survey(self, number: int, name: str, now: int) -> Scheduler | None:
        """None until the hub has books of its nodes."""
        hidden = self._source.hidden()
        self._nodes = {} if NODES in hidden else self._source.nodes()
        with self._database.writing() as db:
            layout = schedulers.one(db, number).layout
            if self._nodes:  # one that has left keeps its partitions, for the past
                layout = {own: node._replace(cpus=0) for own, node in layout.items()}
            layout |= {own: node._replace(out_of_service=None) for own, node in self._nodes.items() if node.gpu_types}
            cluster = schedulers.cluster_of(db, name, layout)
            start = None if cluster is None else schedulers.start_of_the_books(db, cluster)
            if start is None or start >= now:
                return None
            learnt = {"hidden": json.dumps(hidden), "layout": json.dumps(layout), "cluster": cluster}
            schedulers.update(db, number, since=max(start, now - self._kept_for), **learnt)
            scheduler = schedulers.one(db, number)
            # Slurm's events date a drain from the end of the node's last job, and sinfo from the order.
            out = ((own, *node.out_of_service) for own, node in self._nodes.items() if node.out_of_service)
            store.keep_downtime(db, scheduler, NODES, (Downtime(n, at, now, why) for n, at, why in out if at), (0, 0))
        return scheduler

    def _subjects(self, scheduler: Scheduler) -> list[str]:
        return [subject for subject in (JOBS, QUEUE, EVENTS, RESERVATIONS) if subject not in scheduler.hidden]

    def _unread(self, scheduler: Scheduler, now: int) -> Window | None:
        """The latest day that some subject lacks."""
        with self._database.reading() as db:
            read = schedulers.one(db, scheduler.id).read
        gaps = [
            gap for subject in self._subjects(scheduler) for gap in without([(scheduler.since, now)], read[subject])
        ]
        since, until = max(gaps, key=lambda gap: gap[1], default=(0, 0))
        # What was read just before an outage may have been incomplete.
        return (max(since - _READ_AGAIN_SECONDS, until - _DAY, scheduler.since), until) if gaps else None

    def _read_window(self, scheduler: Scheduler, window: Window, is_present: bool = False) -> set[str]:
        """Returns the keys of the runs that it met."""
        subjects, source = self._subjects(scheduler), self._source
        seen = self._keep(scheduler, source.runs(window), window) if JOBS in subjects else set()
        found = {EVENTS: list(source.events(window))} if EVENTS in subjects else {}
        if RESERVATIONS in subjects:
            found[RESERVATIONS] = list(source.reservations(window, scheduler.layout | self._nodes))
        with self._database.writing(()) as db:
            for kind, times in found.items():
                store.keep_downtime(db, scheduler, kind, times, window)
            schedulers.note_read(db, scheduler.id, subjects, window)
            if is_present:
                schedulers.update(db, scheduler.id, read_at=window[1], error="")
        return seen

    def _keep(self, scheduler: Scheduler, found: Iterable[ScheduledRun], window: Window | None = None) -> set[str]:
        """Of a window's jobs with no GPU, only those that the books have. A job that is not eligible does not wait."""
        with self._database.reading() as db:
            in_the_books = matching.unmatched(db, scheduler, (0, window[1])) if window else set()
        wanted = (run for run in found if run.gpus or (run.start and (not window or run.jobid in in_the_books)))
        seen: set[str] = set()
        for lot in lots((run for run in wanted if run.start or run.eligible), _ROWS_IN_A_TRANSACTION):
            with self._database.writing() as db:
                store.keep_runs(db, scheduler, lot)
            seen.update(map(store.key_of, lot))
        return seen

    def _follow_up(self, scheduler: Scheduler, seen: set[str], now: int) -> None:
        """Asks by ID for the jobs that were open and are no longer listed, and for those that only the books have."""
        matching.match_all(self._database, scheduler)
        with self._database.reading() as db:
            lost = {key: jobid for key, jobid in store.unfinished(db, scheduler).items() if key not in seen}
            unmatched = matching.unmatched(db, scheduler, (now - _ASKED_AGAIN_FOR, now - self._interval))
        jobids = dict.fromkeys(jobid for jobid in (*lost.values(), *sorted(unmatched)) if jobid.isdecimal())
        for lot in islice(lots(jobids, _IDS_IN_A_CALL), _MOST_CALLS_BY_ID):
            answered = self._ask_for(scheduler, lot, now)
            with self._database.writing() as db:
                store.forget(
                    db, scheduler, [key for key, jobid in lost.items() if jobid in lot and key not in answered]
                )
        with self._database.writing() as db:  # an erased one cannot be asked for
            store.forget(db, scheduler, [key for key, jobid in lost.items() if not jobid.isdecimal()])
