"""Why a node's free GPUs were free, moment by moment."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from gpuledger.history.scheduler_records import (
    DOWN,
    EVENTS,
    JOBS_WAITED,
    NODES,
    NOTHING_WAITED,
    QUEUE,
    RESERVATIONS,
    RESERVED,
    UNEXPLAINED,
    Downtime,
    SchedulerNode,
)
from gpuledger.hub.schema import downtime, scheduled_runs
from gpuledger.hub.slurm import store
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.stretches import Window, united, without

Request = tuple[str, str]
"""A job's partitions, with commas, and the type of GPU that it asked for, if any."""
_FIRST_TO_LAST = (EVENTS, NODES, RESERVATIONS)


class Segment(NamedTuple):
    since: int
    until: int
    part: str
    reason: str = ""


def can_serve(node: SchedulerNode, request: Request) -> bool:
    partitions, kind = request
    return not set(partitions.split(",")).isdisjoint(node.partitions) and (not kind or kind in node.gpu_types)


def _cut(windows: Iterable[Window], window: Window) -> list[Window]:
    return united((max(a, window[0]), min(b, window[1])) for a, b in windows if a < window[1] and b > max(a, window[0]))


def downtimes(db: Connection, scheduler: Scheduler, window: Window) -> dict[str, list[Segment]]:
    """By node, in order and cut to the window. Where two overlap, being down counts before being reserved."""
    chosen = downtime.c.scheduler + 0 == scheduler.id, downtime.c.until > window[0], downtime.c.since < window[1]
    rows = sorted(db.execute(select(downtime).where(*chosen)), key=lambda r: (_FIRST_TO_LAST.index(r.kind), -r.since))
    found: dict[str, list[Segment]] = defaultdict(list)
    for row in rows:
        own = _cut([(row.since, row.until)], window)
        if row.kind != NODES:  # an open event is known only as far as it was read
            own = [part for known in scheduler.known(row.kind) for part in _cut(own, known)]
        part = RESERVED if row.kind == RESERVATIONS else DOWN
        taken = [each[:2] for each in found[row.node]]
        found[row.node] += (Segment(*left, part, row.reason) for left in without(own, taken))
    return {node: sorted(own) for node, own in sorted(found.items())}


def down(scheduler: Scheduler, times: dict[str, list[Segment]], nodes: Iterable[str]) -> list[Downtime]:
    """Under the hub's names for the nodes."""
    return [
        Downtime(node, each.since, each.until, each.reason, scheduler.cluster)
        for node in nodes
        for each in times.get(scheduler.name_of(node), ())
        if each.part == DOWN
    ]


class Timeline:
    def __init__(self, db: Connection, scheduler: Scheduler, window: Window) -> None:
        self._scheduler, self._window, self._downtimes = scheduler, window, downtimes(db, scheduler, window)
        columns, waits = scheduled_runs.c, defaultdict(list)
        until = func.coalesce(columns.start, columns.last)
        query = select(columns.partition, columns.gpu_type, columns.eligible, until).distinct()
        chosen = store.meeting(scheduler, window), columns.gpus > 0, columns.eligible < until, until > window[0]
        for partitions, kind, *wait in db.execute(query.where(*chosen)):
            waits[partitions, kind].append(tuple(wait))
        self._waits = {request: cut for request, own in sorted(waits.items()) if (cut := _cut(own, window))}
        lacking = (without([window], scheduler.known(subject)) for subject in (QUEUE, EVENTS, RESERVATIONS))
        self._unknown = united(gap for gaps in lacking for gap in gaps)
        self._by_requests: dict[tuple[Request, ...], list[Segment]] = {}

    def digest(self) -> str:
        told = self._waits, self._downtimes, self._unknown, bool(self._scheduler.layout)
        return hashlib.sha256(repr(told).encode()).hexdigest()[:16]

    def of(self, node: str) -> list[Segment]:
        """They cover the window, in order. `node` is the hub's name."""
        name = self._scheduler.name_of(node)
        if known := self._scheduler.layout.get(name):
            rest = self._in_service(tuple(request for request in self._waits if can_serve(known, request)))
        else:
            rest = [Segment(*self._window, UNEXPLAINED)]
        if not (own := self._downtimes.get(name)):
            return rest
        taken = [each[:2] for each in own]
        return sorted([*own, *(Segment(*left, each.part) for each in rest for left in without([each[:2]], taken))])

    def _in_service(self, requests: tuple[Request, ...]) -> list[Segment]:
        if requests not in self._by_requests:
            waits = united(wait for request in requests for wait in self._waits[request])
            edges = sorted({*self._window, *(edge for pair in (*waits, *self._unknown) for edge in pair)})
            self._by_requests[requests] = [
                Segment(
                    a,
                    b,
                    UNEXPLAINED if _holds(self._unknown, a) else JOBS_WAITED if _holds(waits, a) else NOTHING_WAITED,
                )
                for a, b in pairwise(edges)
            ]
        return self._by_requests[requests]


def _holds(windows: list[Window], at: int) -> bool:
    after = bisect_right(windows, at, key=lambda window: window[0])
    return bool(after) and at < windows[after - 1][1]
