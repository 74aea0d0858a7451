"""The node at the end of an interval. Every output reads one of these, and nothing else."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.devices.records import DeviceKey, Reading
from gpuledger.jobs.records import JobKey
from gpuledger.ledger.accounts import Accounts, GpuAccount, Holders, Holding, HoldingKey, States


class CollectorStatus(NamedTuple):
    error: str = ""
    seconds: float = 0.0


class Counters(NamedTuple):
    """The cards' and the holdings' accounts at one moment."""

    gpus: Mapping[str, GpuAccount]
    holdings: Mapping[HoldingKey, Holding]

    @classmethod
    def of(cls, accounts: Accounts) -> "Counters":
        return cls(accounts.gpus.copy(), accounts.holdings.copy())


class Snapshot(NamedTuple):
    node: str
    wall: float
    accounts: Accounts
    readings: Mapping[str, Reading]
    """By UUID. A card that cannot be read has none."""
    unreadable: tuple[int, ...]
    collectors: Mapping[str, CollectorStatus]
    owners: Mapping[int, JobKey | None] | None
    """As in the job sample, if there is one."""
    suspended: frozenset[JobKey]
    blind_spots: tuple[str, ...]
    dropped: Mapping[str, int]
    recent: Mapping[str, tuple[States, ...]]
    """By UUID: the card's totals, a few seconds apart, the oldest first."""
    expires: float
    """On the monotonic clock."""
    released: bool = False
    simulated: bool = False
    before: Counters = Counters({}, {})
    """As they stood when the last interval began."""
    boot: str = ""
    unnamed: frozenset[DeviceKey] = frozenset()
    """As in the job sample."""
    suspended_at: Mapping[JobKey, float] = {}
    """When each job was last suspended, so that a hub which was away learns of it."""

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self.expires

    def current(self) -> "Snapshot":
        """Itself or, if no newer one has come in time, its counters alone."""
        if not self.is_stale:
            return self
        stalled = dict.fromkeys(self.collectors, CollectorStatus("the daemon has stalled"))
        return self._replace(readings={}, collectors=stalled, owners=None)

    def gpus(self) -> list[GpuAccount]:
        return sorted(self.accounts.gpus.values(), key=lambda gpu: gpu.card.gpu)

    def holders(self) -> Holders:
        return self.accounts.holders()

    def missing(self) -> list[GpuAccount]:
        """Cards that the driver no longer lists, though it lists others. Their indices may have passed to those."""
        down = [gpu for gpu in self.gpus() if gpu.card.uuid not in self.readings]
        if self.readings and not self.unreadable:
            return down
        taken = {gpu.card.gpu for gpu in self.accounts.gpus.values() if gpu.boot == self.boot}
        unseen = [gpu for gpu in down if gpu.boot != self.boot] if taken else []
        # After a reboot, a card that is listed but cannot be read is known only by its index.
        return [] if {gpu.card.gpu for gpu in unseen} <= set(self.unreadable) - taken else unseen

    def unidentified(self) -> list[int]:
        """Indices that have been unreadable from the start, and so have no UUID."""
        down = [gpu.card.gpu for uuid, gpu in self.accounts.gpus.items() if uuid not in self.readings]
        strangers = [index for index in self.unreadable if index not in down]
        return strangers[: max(0, len(self.unreadable) - len(down))]


def granted_holder(key: JobKey, holders: Mapping[JobKey, Holding]) -> JobKey | None:
    """The job that was granted a device on which `key` works without a grant."""
    if holders[key].source != "process":
        return None
    return next((other for other, held in holders.items() if held.source not in ("process", "environment")), None)
