"""The table `schedulers`: which of the hub's clusters a Slurm runs, and which times have been read from it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, case, func, select

from gpuledger.analysis.reconcile_pairs import short_name
from gpuledger.history.scheduler_records import NODES, SUBJECTS, SchedulerNode, Unknown
from gpuledger.hub.schema import HOUR, cards, node_totals, nodes, schedulers
from gpuledger.hub.stretches import Window, united, without
from gpuledger.ledger.accounts import SECOND

_MISSED_READINGS, _SLACK_SECONDS = 2, 30


class Scheduler:
    def __init__(self, row: Mapping[Any, Any]) -> None:
        self.id: int = row["id"]
        self.cluster: str = row["cluster"]
        self.since: int = row["since"] or 0
        self.read_at: int = row["read_at"] or 0
        self.interval: int = row["poll_interval"]
        self.changed_from: int | None = row["changed_from"]
        self.hidden: dict[str, str] = json.loads(row["hidden"])
        self.read: dict[str, list[Window]] = {s: [] for s in SUBJECTS}
        self.read |= {subject: list(map(tuple, own)) for subject, own in json.loads(row["read"]).items()}
        self.error: str = row["error"]
        self._layout = row["layout"]

    @cached_property
    def layout(self) -> dict[str, SchedulerNode]:
        """Its GPU nodes as each was last seen, also those that have left."""
        return {name: SchedulerNode(*fields) for name, fields in json.loads(self._layout).items()}

    @cached_property
    def _names(self) -> dict[str, str]:
        return names_by_host(self.layout)

    def name_of(self, node: str) -> str:
        """Slurm's name for one of the hub's nodes."""
        return self._names.get(short_name(node), short_name(node))

    def known(self, subject: str) -> list[Window]:
        """What was read last is taken to hold until the next reading is overdue."""
        if subject == NODES:  # Slurm keeps no history of its partitions
            return [(0, 1 << 62)] if self.layout else []
        grace = _MISSED_READINGS * self.interval + _SLACK_SECONDS
        return [(since, until + grace * (until == self.read_at)) for since, until in self.read[subject]]

    def unknown(self, window: Window) -> Iterator[Unknown]:
        wanted = max(window[0], self.since), window[1]
        for subject in SUBJECTS if wanted[0] < wanted[1] else ():
            if lacking := without([wanted], self.known(subject)):
                is_late = lacking[-1][1] > self.read_at
                cause = self.error or ("no hub has read it lately" if is_late else "the hub is still reading its past")
                yield Unknown(
                    self.cluster, subject, self.hidden.get(subject, cause), subject in self.hidden, lacking == [wanted]
                )


def names_by_host(layout: Mapping[str, SchedulerNode]) -> dict[str, str]:
    """Slurm's name for each node, by the short form of its host name or of that name."""
    return {node.host: name for name, node in layout.items()} | {short_name(name): name for name in layout}


def in_use(db: Connection, cluster: str | None = None) -> list[Scheduler]:
    """Those that run one of the hub's clusters."""
    rows = db.execute(select(schedulers).where(schedulers.c.cluster.is_not(None)).order_by(schedulers.c.id)).mappings()
    return [Scheduler(row) for row in rows if cluster in (None, row["cluster"])]


def one(db: Connection, number: int) -> Scheduler:
    return Scheduler(db.execute(select(schedulers).where(schedulers.c.id == number)).mappings().one())


def update(db: Connection, number: int, **values: Any) -> None:
    db.execute(schedulers.update().where(schedulers.c.id == number).values(values))


def claim(db: Connection, name: str, reader: str, now: int, interval: int) -> int | None:
    """Its ID, unless another hub reads it. That one's claim runs out when it stops."""
    if name:
        db.execute(schedulers.delete().where(schedulers.c.name == "", schedulers.c.reader == reader))
    own = {"reader": reader, "claimed_until": now + _MISSED_READINGS * interval, "poll_interval": interval}
    if not (row := db.execute(select(schedulers).where(schedulers.c.name == name)).first()):
        blank = {"name": name, "read": "{}", "hidden": "{}", "layout": "{}", "error": ""}
        return int(db.scalars(schedulers.insert().returning(schedulers.c.id), blank | own).one())
    if row.reader != reader and now < row.claimed_until:
        return None
    update(db, row.id, **own)
    return int(row.id)


def note_failure(db: Connection, number: int | None, reader: str, now: int, interval: int, error: str) -> None:
    """One that has never told its name stands under none."""
    if number := number or claim(db, "", reader, now, interval):
        update(db, number, error=error)


def is_one_unreached(db: Connection, now: int) -> bool:
    """Whether a hub is trying to read a Slurm of which nothing is known yet."""
    failing = select(schedulers.c.name).where(schedulers.c.error != "", schedulers.c.claimed_until > now)
    names = set(db.scalars(failing.where(schedulers.c.cluster.is_(None))))
    return bool(names - {""} or (names and not in_use(db)))


def note_read(db: Connection, number: int, subjects: list[str], window: Window) -> None:
    read = one(db, number).read
    update(db, number, read=json.dumps(read | {subject: united([*read[subject], window]) for subject in subjects}))
    note_change(db, number, window[0])


def note_change(db: Connection, number: int, since: int) -> None:
    """What was worked out for that time and after may no longer hold."""
    earlier = schedulers.c.changed_from
    update(db, number, changed_from=case((earlier < since, earlier), else_=since))


def cluster_of(db: Connection, name: str, layout: Mapping[str, SchedulerNode]) -> str | None:
    """The hub's cluster of the same name, or else the one that has the most of its nodes."""
    taken = select(schedulers.c.cluster).where(schedulers.c.name != name, schedulers.c.cluster.is_not(None))
    known = db.execute(select(nodes.c.cluster, nodes.c.name).where(nodes.c.cluster.not_in(taken))).all()
    hosts = {host for own, node in layout.items() for host in (short_name(own), node.host)}
    counts = Counter(cluster for cluster, node in known if short_name(node) in hosts)
    clusters = {cluster for cluster, _ in known}
    if same := [cluster for cluster in clusters if cluster.lower() == name.lower()]:
        return str(same[0])
    if not layout and len(clusters) == 1:  # its nodes are hidden
        return str(min(clusters))
    return max(sorted(counts), key=counts.__getitem__, default=None)


def start_of_the_books(db: Connection, cluster: str) -> int | None:
    own = select(nodes.c.id).where(nodes.c.cluster == cluster)
    hours = select(node_totals.c.since).where(node_totals.c.length == HOUR, (node_totals.c.node + 0).in_(own))
    if (first_hour := db.scalar(hours.order_by(node_totals.c.since).limit(1))) is None:
        return None
    return int(max(first_hour, db.scalar(select(func.min(cards.c.first_seen)).where(cards.c.node.in_(own)))) // SECOND)
