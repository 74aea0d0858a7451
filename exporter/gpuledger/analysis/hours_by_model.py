"""Where all installed hours went, by GPU model, with the free ones split by what Slurm was doing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuledger.analysis import slurm_differences, slurm_notes
from gpuledger.analysis.coverage import Coverage, NodeCoverage
from gpuledger.history.periods import overlap, united
from gpuledger.history.scheduler_records import (
    DOWN,
    EVENTS,
    FREE_PARTS,
    JOBS_WAITED,
    NOTHING_WAITED,
    QUEUE,
    RESERVATIONS,
    RESERVED,
    UNEXPLAINED,
    Downtime,
    FreeTime,
    SchedulerView,
)
from gpuledger.inputs.times import Period

Row = dict[str, Any]
DOWN_UNREAD = "down_unread"
"""The part of the books' `unknown` in which Slurm had the node drained or down."""
PARTS = ("busy", "idle", "unmeasured", "stray", *FREE_PARTS, DOWN_UNREAD, "unknown")
"""They add up to the installed time."""
ROW_FIELDS = ("model", "gpus", "installed_hours", *(f"{part}_hours" for part in PARTS), "free_hours")
_TOLD_BY = {DOWN: EVENTS, DOWN_UNREAD: EVENTS, RESERVED: RESERVATIONS}


class HoursByModel:
    def __init__(self, coverage: Coverage, view: SchedulerView | None) -> None:
        self._view, self._period = view, coverage.period
        self._seconds: dict[str, Any] = defaultdict(Counter)
        self._reasons: dict[tuple[str, str], Any] = defaultdict(Counter)
        """By part and reason, the seconds on each node."""
        self._free: dict[tuple[str, ...], list[FreeTime]] = defaultdict(list)
        self._down: dict[tuple[str, str], list[Downtime]] = defaultdict(list)
        for free in view.free if view else ():
            self._free[free[:3]].append(free)
        for down in view.downtime if view else ():
            self._down[down.cluster, down.node].append(down)
        for node in coverage.nodes:
            self._add(node)

    def _add(self, node: NodeCoverage) -> None:
        record = node.record
        for model, steps in record.steps.items():
            sums = self._seconds[model]
            for step in steps:
                sums.update(step)
            models = [card.model for card in record.cards]
            sums["gpus"] += node.gpus * models.count(model) / len(models) if models else node.gpus
            free, unknown = (sum(step[state] for step in steps) for state in ("free", "unknown"))
            for part, reason, seconds in (
                *_split(free, self._free[record.cluster, record.node, model]),
                *self._while_down(node, unknown),
            ):
                sums[part] += seconds
                if part in _TOLD_BY and seconds:
                    self._reasons[RESERVED if part == RESERVED else DOWN, reason][node.name] += seconds

    def _while_down(self, node: NodeCoverage, unknown: float) -> Iterator[tuple[str, str, float]]:
        record, period = node.record, self._period
        awaited = [Period(record.recorded.until, period.until)] if record.is_awaited else []
        outages = united(overlap(outage, period) for outage in (*record.outages, *awaited))
        if unknown and (length := sum(outage.seconds for outage in outages)):
            for down in self._down[record[:2]]:
                shared = sum(overlap(outage, Period(down.since, down.until)).seconds for outage in outages)
                yield DOWN_UNREAD, down.reason, unknown * shared / length

    def document(self) -> Row:
        whole: Any = Counter()
        for sums in self._seconds.values():
            whole.update(sums)
        rows = [{"model": model} | self._row(sums) for model, sums in sorted(self._seconds.items())]
        reasons: list[Row] = [
            {"part": part, "reason": reason, "hours": sum(nodes.values()) / 3600, "nodes": sorted(nodes)}
            for (part, reason), nodes in self._reasons.items()
        ]
        reasons.sort(key=lambda row: (row["part"], -row["hours"]))
        return {"rows": [row for row in rows if row["installed_hours"]], "total": self._row(whole), "reasons": reasons}

    def _row(self, sums: Mapping[str, float]) -> Row:
        seconds = {part: sums[part] for part in PARTS} | {"unknown": max(0.0, sums["unknown"] - sums[DOWN_UNREAD])}
        hours = {f"{part}_hours": None if self._is_unknown(part) and not s else s / 3600 for part, s in seconds.items()}
        counts = {"gpus": round(sums["gpus"]), "installed_hours": sum(seconds.values()) / 3600}
        return counts | hours | {"free_hours": sums["free"] / 3600}

    def _is_unknown(self, part: str) -> bool:
        """None of it being found does not then mean that there was none."""
        if part not in (*_TOLD_BY, JOBS_WAITED, NOTHING_WAITED):
            return False
        lacking = {each.subject for each in self._view.unknown if each.is_whole} if self._view else None
        return lacking is None or (_TOLD_BY[part] in lacking if part in _TOLD_BY else bool(lacking))

    def queue(self) -> list[Row] | None:
        """None if nothing tells who waited."""
        view = self._view
        if not view or (not view.queues and any(each.subject == QUEUE and each.is_whole for each in view.unknown)):
            return None
        return [
            {
                "model": queue.model,
                "started": queue.started,
                **queue.waits,
                "limited": queue.limited,
                "waiting": queue.waiting,
            }
            for queue in view.queues
            if not queue.model or queue.model in self._seconds
        ]

    def differences(self) -> Row | None:
        if not (view := self._view):
            return None
        largest = list(map(slurm_differences.as_row, view.largest))
        return {
            "jobs": view.differing,
            "unexplained": view.unexplained,
            "unexplained_hours": view.unexplained_seconds / 3600,
            "largest": largest,
        }

    def notes(self) -> list[str]:
        view = self._view
        return [*slurm_notes.on_unknown(view.unknown), *slurm_notes.on_not_polled(view.not_polled)] if view else []


def _split(free: float, times: Sequence[FreeTime]) -> Iterator[tuple[str, str, float]]:
    """The time between holdings is not quite `free`: it has what was `stray`, and lacks a moment at each job's end."""
    closed = [time for time in times if time.part in (DOWN, RESERVED)]
    others = [time for time in times if time not in closed]
    taken = min(free, sum(time.seconds for time in closed)) if others or not closed else free
    for group, seconds in ((closed, taken), (others, free - taken)):
        whole = sum(time.seconds for time in group)
        yield from ((time.part, time.reason, seconds * time.seconds / whole) for time in group if whole)
        if not whole:
            yield UNEXPLAINED, "", seconds
