"""A page of the feed. Times and durations are whole microseconds, and an ID is that of a row in the node's ledger.

The order of each record's fields is part of the format: to change it, raise VERSION.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

VERSION = 1
PATH = "/feed"
TOKEN_HEADER = "X-Gpuledger-Token"


class FeedCard(NamedTuple):
    """A card's account. Its UUID and `first_seen` are the same in every copy of the ledger."""

    id: int
    uuid: str
    first_seen: int
    card: dict[str, Any]
    is_retired: bool
    is_metered: bool
    is_present: bool
    """The node can read it now or, for a file, saw it in its last boot."""
    total: int
    """The sum of its states now, which is the account's age whatever the node's clock says."""


class FeedRun(NamedTuple):
    id: int
    jobid: str
    uid: int
    user: str
    scheduler: str
    account: str
    partition: str
    account_source: str
    app: str
    array_id: str
    started: int
    is_running: bool
    xids: list[tuple[str, int]]
    """Each a card's UUID and a code."""


class FeedHolding(NamedTuple):
    """One run's use of one device, as it stood at `until`."""

    id: int
    run: int
    card: int
    mig: str
    share: float
    source: str
    is_held: bool
    since: int
    until: int
    quiet: int
    stuck_for: int
    memory_bytes: int | None
    memory_peak_bytes: int | None
    other_work_at: int | None
    usage: list[int]
    """Its totals, by USAGE_COLUMNS. For one in an overcharged span, they are those at the page's end."""


class FeedUse(NamedTuple):
    holding: int
    since: int
    until: int
    usage: list[int]
    memory_bytes: int | None = None
    """At `until`."""


class FeedHost(NamedTuple):
    run: int
    since: int
    until: int
    values: list[int | float | None]
    """By HOST_COLUMNS: what the counters gained, and then the gauges."""


class FeedSpan(NamedTuple):
    """A stretch of one card's time, with all that jobs were charged in it. A job's host comes with its first card."""

    card: int
    total: int
    """The sum of the account's states at `until`."""
    since: int
    until: int
    is_open: bool
    """It still grows, and comes again with the next page."""
    states: list[int]
    """By STATE_COLUMNS."""
    energy: int
    uses: list[FeedUse]
    hosts: list[FeedHost]

    def is_overcharged(self) -> bool:
        """It also has charges of an earlier time, whose own spans were lost to damage."""
        return sum(sum(use.usage[:3]) for use in self.uses) > sum(self.states[:3])


class FeedReading(NamedTuple):
    uuid: str
    mig: str
    utilization: float | None
    power_watts: float | None


class FeedFault(NamedTuple):
    """A card that shows a fault now, cannot be read while others can, or has had a hardware Xid within a day."""

    uuid: str
    xids: list[tuple[int, int]]
    """Each a code, and when it last came."""
    is_lost: bool = False
    is_faulty: bool = False
    recovery_action: int = 0
    has_memory_errors: bool = False
    has_failed_remapping: bool = False


class Page(NamedTuple):
    version: int
    node: str
    simulated: bool
    cursor: str
    more: bool
    """Only a page with no more after it has the open spans, and all running jobs."""
    until: int
    """The end of the ledger's last interval."""
    cards: list[FeedCard]
    runs: list[FeedRun]
    holdings: list[FeedHolding]
    spans: list[FeedSpan]
    readings: list[FeedReading]
    suspended: Sequence[int] = ()
    """Runs."""
    suspended_at: Sequence[tuple[int, int]] = ()
    """Each a run, and when it was last seen suspended."""
    faults: Sequence[FeedFault] = ()
    boot: str = ""
