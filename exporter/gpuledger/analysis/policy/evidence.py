"""What is known of a running job. Times are seconds."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from gpuledger.definitions import wasted

SLURM, NO_SCHEDULER = "slurm", "none"
SUSPENDED, FAULTY = "it is suspended", "one of its GPUs has a fault"
UNPROVEN = "its GPUs are known only from its environment"


def is_notebook(app: str) -> bool:
    return app.startswith(("jupyter", "ipykernel", "ipython"))


class GpuEvidence(NamedTuple):
    node: str
    name: str
    """As in "GPU 3"."""
    uuid: str
    share: float
    source: str
    until: float
    """The next three are counted back from here."""
    quiet: float
    stuck_for: float
    measured_for: float
    """Without a break."""

    @property
    def is_granted(self) -> bool:
        return self.source not in ("process", wasted.UNPROVEN_SOURCE)


class Work:
    """A job's busy time in any window, from its spans: each a start, an end, busy time and idle time."""

    def __init__(self, spans: Iterable[tuple[float, float, float, float]]) -> None:
        self._begun, self._ended = _Sums(by_start := sorted(spans), 0), _Sums(sorted(by_start, key=itemgetter(1)), 1)

    def share(self, since: float, until: float) -> float | None:
        """A span that an edge cuts counts whole, since its work may lie within."""
        begun, ended = bisect_left(self._begun.edges, until), bisect_right(self._ended.edges, since)
        busy, idle = (
            self._begun.busy[begun] - self._ended.busy[ended],
            self._begun.idle[begun] - self._ended.idle[ended],
        )
        return max(0.0, busy) / (busy + idle) if busy + idle > 1e-3 else None


class _Sums:
    def __init__(self, spans: list[tuple[float, float, float, float]], edge: int) -> None:
        self.edges = [span[edge] for span in spans]
        self.busy, self.idle = (list(accumulate((span[part] for span in spans), initial=0.0)) for part in (2, 3))


class JobEvidence(NamedTuple):
    cluster: str
    jobid: str
    array_id: str
    user: str
    scheduler: str
    account: str
    partition: str
    gpus: list[GpuEvidence]
    """Those that it holds. There is at least one."""
    poll_interval: float
    reported_at: float
    """When the node that reported least recently did."""
    uid: int = -1
    qos: str = ""
    app: str = ""
    simulated: bool = False
    doubt: str = ""
    """Why it cannot be judged now."""
    is_verified: bool = True
    is_interactive: bool = False
    can_requeue: bool = True
    start: float | None = None
    """Of its run, as Slurm has it."""
    jobs_wait: bool | None = None
    """For its kind of GPU. None if that is not known."""
    quiet_elsewhere: float = math.inf
    """Since its last work on a GPU that it has let go of."""
    work: Work | None = None
    """None where its busy time may not be all of its work, or where no rule asks."""

    @property
    def job(self) -> str:
        return self.array_id or self.jobid

    @property
    def until(self) -> float:
        return min(gpu.until for gpu in self.gpus)

    @property
    def measured_for(self) -> float:
        return min(gpu.measured_for for gpu in self.gpus)

    @property
    def quiet(self) -> float:
        return min(self.quiet_elsewhere, *(gpu.quiet for gpu in self.gpus))

    @property
    def nodes(self) -> list[str]:
        return sorted({gpu.node for gpu in self.gpus})

    def busy_share(self, seconds: float) -> float | None:
        return self.work.share(self.until - seconds, max(gpu.until for gpu in self.gpus)) if self.work else None

    def as_plain(self) -> dict[str, Any]:
        """For the record."""
        lengths = ("quiet", "stuck_for", "measured_for")
        gpus = [
            {"node": gpu.node, "gpu": gpu.name, "uuid": gpu.uuid, "source": gpu.source}
            | {f"{name}_seconds": round(getattr(gpu, name)) for name in lengths}
            for gpu in self.gpus
        ]
        names = ("scheduler", "qos", "simulated", "reported_at", "is_verified", "is_interactive", "jobs_wait")
        return {name: getattr(self, name) for name in names} | {"gpus": gpus}
