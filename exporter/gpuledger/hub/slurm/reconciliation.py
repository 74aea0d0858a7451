"""Compares each finished job with Slurm's record, again whenever either changes, and keeps the differences."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, and_, false, func, or_, select, true

from gpuledger.analysis import slurm_differences
from gpuledger.analysis.reconcile_causes import AGREE, TOO_SHORT
from gpuledger.history.periods import STALE_SECONDS
from gpuledger.history.scheduler_records import FOREVER, JOBS, Difference
from gpuledger.hub import usage
from gpuledger.hub.database import Database
from gpuledger.hub.schema import differences, nodes, runs, scheduled_runs
from gpuledger.hub.slurm import store
from gpuledger.hub.slurm.matching import of_slurm
from gpuledger.hub.slurm.reader import lots
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.stretches import Window
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import SECOND

_JOBS_AT_ONCE, _LARGEST = 1000, 3


def steps(database: Database, scheduler: Scheduler) -> Iterator[None]:
    if not (read := scheduler.read[JOBS]):
        return
    # Until then, the other side's record may only be late.
    settled, theirs = read[-1][1] - scheduler.interval, scheduled_runs.c
    was_read = (runs.c.started.between(since * SECOND, (until - STALE_SECONDS) * SECOND) for since, until in read)
    ours = (
        runs.c.is_reconciled == false(),
        runs.c.summary + 0 != 0,
        of_slurm(scheduler),
        or_(runs.c.is_matched, *was_read),
    )
    new = theirs.is_reconciled == false(), theirs.last < settled, theirs.scheduler + 0 == scheduler.id
    with database.reading() as db:
        jobids = {*db.scalars(select(runs.c.jobid).where(*ours)), *db.scalars(select(theirs.jobid).where(*new))}
    for lot in lots(sorted(jobids), _JOBS_AT_ONCE):
        with database.writing() as db:
            _reconcile(db, scheduler, lot, and_(*ours), and_(*new))
        yield


def _reconcile(
    db: Connection, scheduler: Scheduler, jobids: list[str], ours: ColumnElement[bool], new: ColumnElement[bool]
) -> None:
    """A job that one side still has running is passed over. It comes up again when that ends."""
    in_books = and_(runs.c.jobid.in_(jobids), of_slurm(scheduler))
    in_slurm = and_(scheduled_runs.c.jobid.in_(jobids), scheduled_runs.c.scheduler + 0 == scheduler.id)
    records = store.records(store.started(db, scheduler, in_slurm), [scheduler])
    running = {*db.scalars(select(runs.c.jobid).where(in_books, runs.c.is_running))}
    running |= {run.jobid for run in records.runs if run.end is None}
    names = set(db.scalars(select(nodes.c.name).where(nodes.c.cluster == scheduler.cluster)))
    found = slurm_differences.of(usage.records(db, in_books), records, Period(scheduler.since, FOREVER), names)
    rows = [
        each._asdict() for each in found if each.jobid not in running and each.explanation not in (AGREE, TOO_SHORT)
    ]
    db.execute(differences.delete().where(differences.c.jobid.in_(jobids), differences.c.cluster == scheduler.cluster))
    if rows:
        db.execute(differences.insert(), rows)
    db.execute(runs.update().where(in_books, ours).values(is_reconciled=True))
    db.execute(scheduled_runs.update().where(in_slurm, new).values(is_reconciled=True))


def _meeting(cluster: str | None, window: Window) -> ColumnElement[bool]:
    columns = differences.c
    return and_(
        columns.until > window[0], columns.since < window[1], true() if cluster is None else columns.cluster == cluster
    )


def listed(db: Connection, cluster: str | None, window: Window, limit: int | None = None) -> list[Difference]:
    """The largest first, and before all others those with no known cause."""
    columns = differences.c
    query = select(*(columns[name] for name in Difference._fields)).where(_meeting(cluster, window))
    query = query.order_by(columns.unexplained.desc(), func.abs(columns.booked - columns.scheduled).desc(), columns.job)
    return list(map(Difference._make, db.execute(query.limit(limit))))


def in_period(db: Connection, cluster: str | None, window: Window) -> tuple[int, int, float, list[Difference]]:
    """How many differ, how many of them for no known cause and by how much, and the largest."""
    unexplained = differences.c.unexplained
    sums = func.count(), func.count().filter(unexplained > 0), func.coalesce(func.sum(unexplained), 0.0)
    jobs, count, seconds = db.execute(select(*sums).where(_meeting(cluster, window))).one()
    return jobs, count, seconds, listed(db, cluster, window, _LARGEST)
