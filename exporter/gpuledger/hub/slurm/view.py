"""A period as Slurm saw it, for a report."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from sqlalchemy import Connection, select

from gpuledger.analysis.coverage import is_retired
from gpuledger.analysis.replay import wait_figures
from gpuledger.history.scheduler_records import FOREVER, QUEUE, Queue, SchedulerView
from gpuledger.hub.schema import cards, nodes, scheduled_runs
from gpuledger.hub.slurm import free_time, reconciliation, store, timeline
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.stretches import Window
from gpuledger.inputs.times import Period

_LIMIT = re.compile("Assoc|QOS|Max.*Per|JobArrayTaskLimit")
"""Slurm's reasons for a wait that more GPUs would not have ended."""
_OF_A_WAIT = ("model", "partition", "gpu_type", "eligible", "start", "last", "tasks", "reason")


def is_a_limit(reason: str) -> bool:
    return bool(_LIMIT.match(reason))


def in_seconds(period: Period) -> Window:
    return math.floor(period.since), math.ceil(period.until)


def of(
    db: Connection,
    schedulers: Sequence[Scheduler],
    cluster: str | None,
    period: Period,
    partitions: Sequence[str] | None,
    retired: tuple[str, ...],
) -> SchedulerView:
    window, queues = in_seconds(period), _Queues(partitions)
    view = SchedulerView([], [], [], [], *reconciliation.in_period(db, cluster, window), [])
    for scheduler in schedulers:
        models = _models(db, scheduler)
        view.free.extend(free_time.of(db, scheduler, window))
        view.downtime.extend(timeline.down(scheduler, timeline.downtimes(db, scheduler, window), models))
        view.unknown.extend(scheduler.unknown(window))
        view.not_polled.extend(not_polled(scheduler, models, retired))
        if not any(each.subject == QUEUE and each.is_whole for each in scheduler.unknown(window)):
            queues.add(db, scheduler, window, models)
    return view._replace(queues=queues.all())


def _models(db: Connection, scheduler: Scheduler) -> dict[str, set[str]]:
    """By each of the hub's nodes in that cluster."""
    query = select(nodes.c.name, cards.c.model).outerjoin(cards, (cards.c.node == nodes.c.id) & ~cards.c.is_gone)
    found: dict[str, set[str]] = defaultdict(set)
    for node, model in db.execute(query.where(nodes.c.cluster == scheduler.cluster).distinct()):
        found[node] |= {model} - {None}
    return found


def not_polled(scheduler: Scheduler, known: Iterable[str], retired: tuple[str, ...]) -> list[str]:
    """A target that has never answered is known by its address, and is named as absent."""
    names = {scheduler.name_of(node.partition(":")[0]) for node in known}
    present = (name for name, node in scheduler.layout.items() if node.cpus)
    return sorted(name for name in present if name not in names and not is_retired(name, retired))


class _Queues:
    def __init__(self, partitions: Sequence[str] | None) -> None:
        self._partitions = None if partitions is None else set(partitions)
        self._waits: dict[str, list[float]] = defaultdict(list)
        self._limited, self._waiting = Counter[str](), Counter[str]()

    def add(self, db: Connection, scheduler: Scheduler, window: Window, models: dict[str, set[str]]) -> None:
        @cache
        def only_model(request: timeline.Request) -> str:
            own = ((scheduler.layout.get(scheduler.name_of(node)), theirs) for node, theirs in models.items())
            found = {model for node, theirs in own if node and timeline.can_serve(node, request) for model in theirs}
            return min(found) if len(found) == 1 else ""

        query = select(*(scheduled_runs.c[name] for name in _OF_A_WAIT))
        end = min(window[1], scheduler.read_at)
        for model, partition, kind, eligible, start, last, tasks, reason in db.execute(
            query.where(store.meeting(scheduler, window), scheduled_runs.c.gpus > 0)
        ):
            if self._partitions is not None and self._partitions.isdisjoint(partition.split(",")):
                continue
            model = model or only_model((partition, kind))
            if start and window[0] <= start < window[1]:
                self._waits[model].append(max(0, start - (eligible or start)))
                self._limited[model] += is_a_limit(reason)
            elif (eligible or FOREVER) <= end < (start or last):
                self._waiting[model] += tasks

    def all(self) -> list[Queue]:
        return [
            Queue(
                model, len(waits := self._waits[model]), wait_figures(waits), self._limited[model], self._waiting[model]
            )
            for model in sorted(self._waits.keys() | self._waiting.keys())
        ]
