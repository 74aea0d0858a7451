"""A bill's lines: one for each job, payer, GPU model and price. Money is rounded here, and nowhere else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, NamedTuple

from gpuledger.analysis.coverage import is_retired
from gpuledger.analysis.prices import Pricing, Rate, Tariff
from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.history.base import History
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import name_of
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import SECOND

UNASSIGNED = "(unassigned)"
CHARGE, WAIVED, TRESPASS, UNPRICED = "charge", "faulty_gpu", "trespass", "unpriced"
HOUR = 3600 * SECOND
Read = Mapping[str, Sequence[Period]]
"""By cluster, the times of which Slurm's jobs have been read."""


class Line(NamedTuple):
    """Times are microseconds. In an adjustment the amounts are differences, and can be negative."""

    account: str
    cluster: str
    jobid: str
    user: str
    model: str
    profile: str
    kind: str
    price: str
    """Empty for what is not charged."""
    partition: str
    qos: str
    unconfirmed_account: str
    """What the job's environment named, if the scheduler has not confirmed it."""
    job: str
    since: int
    until: int
    held: int
    """GPU time, in which a MIG instance counts by its share."""
    charged: int
    """The time that the price is for: the same, or the instance's own."""
    cents: int
    adjusts: str = ""
    """The closed month that it corrects."""


def is_outside_the_scheduler(use: UsageRecord, tariff: Tariff) -> bool:
    """On a node that has one."""
    return use.source == "process" and use.scheduler == "none" and not is_retired(use.node, tariff.unscheduled_nodes)


def of(history: History, tariff: Tariff, period: Period, zone: tzinfo, read: Read) -> list[Line]:
    pricing, lines, grants, ungranted = Pricing(history, tariff, period, zone), _Lines(read), defaultdict(list), []
    for piece in pricing.pieces():
        for use in history.uses(piece):
            if use.source == "process":
                ungranted.append((use, piece))
            else:
                grants[use.uuid, use.mig].append((use.since, use.until, use[:3]))
                lines.add(use, pricing, piece)
    for use, piece in ungranted:
        if use.scheduler == "none":
            is_trespass = is_outside_the_scheduler(use, tariff)
        else:
            # Most of it, so that a job is not let off for the moment in which the last one's grant lingered.
            theirs = (
                min(b, use.until) - max(a, use.since) for a, b, job in grants[use.uuid, use.mig] if job != use[:3]
            )
            is_trespass = sum(seconds for seconds in theirs if seconds > 0) > (use.until - use.since) / 2
        lines.add(use, None if is_trespass else pricing, piece)
    return lines.all()


class _Lines:
    def __init__(self, read: Read) -> None:
        self._read = read
        self._sums: dict[tuple[str, ...], list[Any]] = {}

    def add(self, use: UsageRecord, pricing: Pricing | None, piece: Period) -> None:
        """With no pricing, it is trespass."""
        unconfirmed = use.account if use.account_source == "environment" else ""
        was_read = use.scheduler == "slurm" and any(a <= use.since < b for a, b in self._read.get(use.cluster, ()))
        if use.account_source == "environment" and was_read:
            use = use._replace(account="", partition="")  # or a user could also choose their price
        rate = pricing.rate(use, piece) if pricing else Rate(None)
        kind = WAIVED if rate.is_waived else CHARGE if rate.price else UNPRICED if pricing else TRESPASS
        price = f"{rate.price.per_gpu_hour.normalize():f}" if rate.price and kind == CHARGE else ""
        payer = use.account or UNASSIGNED, use.cluster, use.jobid, use.user
        key = *payer, use.model, rate.profile, kind, price, use.partition, use.qos, unconfirmed
        job, since, until, held, charged = self._sums.get(key) or (name_of([use]), use.since, use.until, 0.0, 0.0)
        times = min(since, use.since), max(until, use.until), held + use.held, charged + use.held * rate.units
        self._sums[key] = [job, *times]

    def all(self) -> list[Line]:
        found = []
        for key, (job, *times) in self._sums.items():
            line = Line._make((*key, job, *(round(seconds * SECOND) for seconds in times), 0, ""))
            found.append(line._replace(cents=in_cents(line.price, line.charged)))
        return [line for line in found if line.held]


def in_cents(price: str, charged: int) -> int:
    return int((Decimal(price or 0) * charged * 100 / HOUR).quantize(Decimal(1), ROUND_HALF_UP))


def refuse_unpriced(lines: Iterable[Line]) -> None:
    unpriced = Counter[str]()
    for line in (line for line in lines if line.kind == UNPRICED):
        about = [f"{name} {value}" for name in ("partition", "account", "qos") if (value := getattr(line, name))]
        unpriced[f"{line.model}{line.profile and f' as {line.profile}'} ({', '.join(about)})"] += line.held
    if unpriced:
        named = listed([f"{held / HOUR:,.2f} GPU-hours on {what}" for what, held in unpriced.most_common()])
        raise Problem(f"there is no price for {named}: add to `prices` in site.yml, or set price_per_gpu_hour")
