"""What a hub has from Slurm. Times are Unix seconds."""

from typing import NamedTuple

from gpuledger.inputs.times import Period

DOWN, RESERVED, JOBS_WAITED, NOTHING_WAITED = "down", "reserved", "free_jobs_waited", "free_nothing_waited"
UNEXPLAINED = "free_unexplained"
FREE_PARTS = (DOWN, RESERVED, JOBS_WAITED, NOTHING_WAITED, UNEXPLAINED)
"""Of `free`. The first that applies counts."""
JOBS, QUEUE, EVENTS, RESERVATIONS, NODES = SUBJECTS = "jobs", "queue", "events", "reservations", "nodes"
"""What is read from Slurm. Each can be hidden by itself."""
FOREVER = 1 << 40
"""The end of what has not ended."""


class SchedulerNode(NamedTuple):
    host: str
    """Its short host name, which can differ from Slurm's name for it."""
    partitions: list[str]
    cpus: int
    """0 for a node that Slurm no longer has."""
    gpu_types: list[str]
    """An empty name stands for GPUs of no type."""
    out_of_service: tuple[int | None, str] | None = None
    """Since when, and why."""


class ScheduledRun(NamedTuple):
    """One run of a job, or a job that has not started."""

    jobid: str
    """The raw ID, as in the books."""
    array_id: str
    """As squeue names it, where that differs."""
    user: str
    uid: int
    account: str
    partition: str
    """Until it starts, all that it may run in, with commas."""
    qos: str
    submit: int
    eligible: int | None
    start: int | None
    end: int | None
    suspended: int = 0
    time_limit: int | None = None
    state: str = ""
    exit_code: str = ""
    """The status, a colon, and the signal."""
    gpus: float = 0.0
    gpu_type: str = ""
    shared_as: str = ""
    nodes: str = ""
    reason: str = ""
    """The last thing that held it back, other than priority and a lack of resources."""
    tasks: int = 1
    """The waiting tasks of an array are one record."""
    replaced_account: str = ""
    """What the job's environment had named, if that was another."""
    is_interactive: bool = False
    """Known only of a run that the hub has seen running."""
    cluster: str = ""


class SchedulerRecords(NamedTuple):
    """Of the runs that started."""

    runs: list[ScheduledRun]
    read: dict[str, list[Period]]
    """By cluster, the times whose jobs have been read."""


class Downtime(NamedTuple):
    """A node was drained or down, or it was reserved."""

    node: str
    since: int
    until: int
    reason: str
    cluster: str = ""


class FreeTime(NamedTuple):
    """How long a node's GPUs were observed and not held, in one of FREE_PARTS."""

    cluster: str
    node: str
    model: str
    part: str
    reason: str
    seconds: float


class Queue(NamedTuple):
    model: str
    """Empty for jobs that never started and could have had several."""
    started: int
    waits: dict[str, float | None]
    """Of those that started in the period."""
    limited: int
    """Of those, how many a limit of their account, QOS or array held back for some of that time."""
    waiting: int
    """At the period's end."""


class Unknown(NamedTuple):
    """A subject of which some or all of the period was not read."""

    cluster: str
    subject: str
    cause: str
    is_hidden: bool
    """Slurm does not tell it, so waiting does not help."""
    is_whole: bool


class Difference(NamedTuple):
    """One job in the books, beside Slurm's record of it."""

    job: str
    user: str
    cluster: str
    booked: float
    scheduled: float
    """Both in GPU-seconds."""
    explanation: str
    unexplained: float
    """The GPU-seconds that no known cause accounts for. All of the job's, if its payer differs."""
    jobid: str
    since: float
    until: float


class SchedulerView(NamedTuple):
    """A period as Slurm saw it."""

    free: list[FreeTime]
    downtime: list[Downtime]
    queues: list[Queue]
    unknown: list[Unknown]
    differing: int
    """How many finished jobs differ from Slurm's records."""
    unexplained: int
    """How many of those differ for no known cause."""
    unexplained_seconds: float
    largest: list[Difference]
    """The first few, those with no known cause first."""
    not_polled: list[str]
    """Slurm's GPU nodes that the hub does not know."""
