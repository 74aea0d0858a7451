"""The accounts that the books keep.

Time is in whole microseconds and energy in whole millijoules, so that sums are exact.
Every account is immutable and is replaced when it grows, which makes a snapshot a shallow copy.
"""

from operator import add, sub
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs.records import HostUsage, Job, JobKey
from gpuledger.ledger.host import summed

SECOND = 1_000_000


class Moment(NamedTuple):
    boot: str
    monotonic: int
    wall: float

    def since(self, earlier: "Moment") -> tuple[int, bool]:
        """The microseconds since an earlier moment, and whether the node has rebooted."""
        if self.boot == earlier.boot and self.monotonic >= earlier.monotonic:
            return self.monotonic - earlier.monotonic, False
        return max(0, round((self.wall - earlier.wall) * SECOND)), True


class States(NamedTuple):
    """The six states. Each microsecond of a card goes to exactly one."""

    busy: int = 0
    idle: int = 0
    unmeasured: int = 0
    stray: int = 0
    free: int = 0
    unknown: int = 0

    def plus(self, other: "States") -> "States":
        return States._make(map(add, self, other))

    def since(self, earlier: "States") -> "States":
        return States._make(map(sub, self, earlier))


class Usage(NamedTuple):
    """What a job or a user is charged. The first three add up to the time held."""

    busy: int = 0
    idle: int = 0
    unmeasured: int = 0
    dormant: int = 0
    energy: int = 0
    sm_active: int = 0
    memory_active: int = 0
    stuck: int = 0
    """A part of `busy`, as are the next two: slowed by heat, and by the power brake."""
    overheated: int = 0
    braked: int = 0
    tensor_active: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage._make(map(add, self, other))

    def since(self, earlier: "Usage") -> "Usage":
        return Usage._make(map(sub, self, earlier))


HELD_STATES = Usage._fields[:3]


class Meter(NamedTuple):
    """A card's energy, carried over driver reloads and restarts."""

    energy: int | None = None
    """None until the card has given a power or energy reading."""
    counter: int | None = None
    """The driver's own counter when it was last read."""
    age: int = 0
    """Microseconds since then."""


class GpuAccount(NamedTuple):
    serial: int
    card: Card
    boot: str
    """The boot in which the card was last seen."""
    first_seen: float
    until: float
    states: States = States()
    meter: Meter = Meter()
    retired: bool = False


class CarriedCounter(NamedTuple):
    """One of the driver's error counters, carried over its reloads."""

    key: tuple[str, ...]
    total: float
    last: float
    """The driver's own counter when it was last read."""


class XidCount(NamedTuple):
    uuid: str
    code: int
    times: int
    last: float


class HealthAccount(NamedTuple):
    serial: int
    uuid: str
    tallies: tuple[CarriedCounter, ...] = ()
    xids: tuple[XidCount, ...] = ()


class EndedRun(NamedTuple):
    job: Job
    started: float
    ended: float


class JobAccount(NamedTuple):
    """A job's latest run. Each run has its own serial, and so its own rows in the store."""

    serial: int
    job: Job
    started: float
    """When the first run began, from which the job's counters go on."""
    ended: float | None = None
    xids: tuple[XidCount, ...] = ()
    run: int = 1
    restarted: float | None = None
    """When this run began, unless it is the first."""
    previous: EndedRun | None = None
    host: HostUsage | None = None
    """This run's, as read at `host_until`."""
    host_until: float | None = None
    earlier_host: HostUsage | None = None
    """The sum over the earlier runs."""

    @property
    def run_started(self) -> float:
        return self.started if self.restarted is None else self.restarted

    @property
    def host_of_all_runs(self) -> HostUsage | None:
        return summed(self.earlier_host, self.host)

    def followed_by(self, serial: int, job: Job, at: float) -> "JobAccount":
        previous = EndedRun(self.job, self.run_started, at if self.ended is None else self.ended)
        return JobAccount(
            serial, job, self.started, None, self.xids, self.run + 1, at, previous, earlier_host=self.host_of_all_runs
        )


class Holding(NamedTuple):
    """One job's use of one device."""

    serial: int
    job_serial: int
    gpu_serial: int
    mig: str
    share: float
    """The part of the card that the device is."""
    source: str
    held: bool
    since: float
    """When the job last took the device."""
    until: float
    usage: Usage = Usage()
    quiet: int = 0
    """Microseconds since the job last worked here."""
    pid: int | None = None
    """One of its compute processes, by which it is followed while the card cannot be read."""
    memory_bytes: int | None = None
    memory_peak_bytes: int | None = None
    other_work_at: float | None = None
    """When the device last did work that may be the job's and is not seen as its kernels."""
    carried: Usage | None = None
    """The part of `usage` that is from the job's earlier runs."""
    suspect_for: int = 0
    """Microseconds for which the job has looked stuck here, once that is half of what counts. It is not saved."""
    stuck_for: int = 0
    """The same once it has lasted long enough to count, and 0 before."""

    @property
    def run_usage(self) -> Usage:
        return self.usage if self.carried is None else self.usage.since(self.carried)


class UserKey(NamedTuple):
    user: str
    account: str
    partition: str
    model: str


class UserAccount(NamedTuple):
    serial: int
    key: UserKey
    first_seen: float
    until: float
    usage: Usage = Usage()


Account = GpuAccount | HealthAccount | JobAccount | Holding | UserAccount
HoldingKey = tuple[JobKey, DeviceKey]
Holders = dict[DeviceKey, dict[JobKey, Holding]]


class Accounts(NamedTuple):
    """Every account that is published."""

    gpus: dict[str, GpuAccount]
    jobs: dict[JobKey, JobAccount]
    holdings: dict[HoldingKey, Holding]
    users: dict[UserKey, UserAccount]
    health: dict[str, HealthAccount]

    @classmethod
    def empty(cls) -> "Accounts":
        return cls({}, {}, {}, {}, {})

    def holders(self) -> Holders:
        """Who holds each device now."""
        held: Holders = {}
        for (key, device), holding in self.holdings.items():
            if holding.held:
                held.setdefault(device, {})[key] = holding
        return held

    def copy(self) -> "Accounts":
        return Accounts(self.gpus.copy(), self.jobs.copy(), self.holdings.copy(), self.users.copy(), self.health.copy())


class SavedState(NamedTuple):
    """What the books start from."""

    accounts: Accounts
    moment: Moment | None = None
    last_serial: int = 0
    is_behind: bool = False
    """Higher counters than these were published, and never saved."""


class Changes(NamedTuple):
    """What one interval changed, for the store."""

    moment: Moment
    accounts: dict[int, Account]
    """By serial."""
    observed: bool
    """False for an interval that the daemon did not watch."""
