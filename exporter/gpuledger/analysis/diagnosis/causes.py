"""Gives each lost second of a run to one cause at most."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from gpuledger.analysis.diagnosis import balance
from gpuledger.analysis.diagnosis.run import Gpu, Run, Stretch, busy_share
from gpuledger.definitions.idle import was_never_used
from gpuledger.definitions.stuck import Thresholds, looks_stuck
from gpuledger.history.totals import of_job
from gpuledger.inputs.times import Period

WELL_USED = 0.8
"""A GPU that is this busy needs no explanation."""
UNKNOWN = "unknown"
_FULL_CORES, _FULL_CORE, _FULL_MEMORY = 0.85, 0.8, 0.9
_LEAST_CPU_WAIT, _LEAST_STORAGE_WAIT, _LEAST_MEMORY_WAIT = 0.4, 0.15, 0.1
_AT_REST, _TRICKLE_BYTES = 0.05, 1 << 20
_SAME_STRETCH_SECONDS = 300
_HELPER_CORES = 0.3
"""For a program's other threads."""
_FEW_MULTIPROCESSORS, _LOW_POWER, _LITTLE_TRAFFIC = 0.3, 0.35, 0.1

Claims = Iterator[tuple[str, float]]
"""Causes in order of precedence, each with the most seconds that it can explain."""


class Loss(NamedTuple):
    kind: str
    seconds: float
    stretch: Stretch
    was_idle: bool


class Causes:
    def __init__(self, run: Run, site: Thresholds) -> None:
        self.run, self._site = run, site
        self.balance = found = balance.find(run.gpus)
        self._unused = {gpu.name for gpu in run.gpus if was_never_used(of_job(list(gpu.uses)))}
        self._stragglers = {gpu.name for gpu in found.stragglers} if found else set()
        self._waiting = {gpu.name for gpu in found.waiting} if found else set()
        busier = (found.waiting if found.sign == "late" else found.stragglers) if found else []
        self._busiest = busy_share(max(busier, key=lambda gpu: gpu.total("busy"))) if busier else None
        self._latest = busy_share(found.stragglers[0]) if found and found.sign == "late" else None
        self._fullest = balance.mean_share(found.stragglers, "sm_active") if found else 0.0
        self._stuck = {gpu.name for gpu in run.gpus if gpu.total("stuck")}
        self._fault_at = min((_last_work(gpu) for gpu in run.gpus if gpu.xids), default=inf)
        kills = [record.until for host in run.hosts for record in host.records if record.oom_kills]
        last_work = max(map(_last_work, run.gpus))
        # A job that worked on after a kill has another reason for what came later.
        self._killed_at = max(*kills, last_work) if kills and last_work <= max(kills) + _SAME_STRETCH_SECONDS else inf

    def losses(self) -> Iterator[Loss]:
        for stretch in self.run.stretches():
            for was_idle, left, claims in (
                (True, stretch.use.idle, self._of_idle_time(stretch)),
                (False, stretch.use.busy, self._of_busy_time(stretch)),
            ):
                for kind, most in claims:
                    if (seconds := min(left, most)) > 0:
                        yield Loss(kind, seconds, stretch, was_idle)
                    if (left := left - max(0, seconds)) <= 0:
                        break

    def _of_idle_time(self, stretch: Stretch) -> Claims:
        use, name = stretch.use, stretch.gpu.name
        if name in self._unused and len(self._unused) < len(self.run.gpus) and not stretch.gpu.xids:
            yield "unused_gpus", inf
        if use.since >= self._fault_at and (stretch.gpu.xids or not stretch.node.busy_gpus):
            yield "hardware_fault", inf
        if use.since >= self._killed_at:
            yield "out_of_memory", inf
        if stretch.busy_share < WELL_USED:
            is_late = name in self._stragglers and self._latest is not None
            processor = _processor_cause(stretch)
            if processor != "all_cores_busy" or _is_short_of_memory(stretch):
                yield from _stalls(stretch)
            if name in self._waiting or (is_late and processor != "all_cores_busy"):
                yield "straggler", self._behind_the_busiest(stretch)
            yield "nothing_running", _time_at_rest(stretch)
            if name in self._unused:
                yield "unused_gpus", inf
            if processor:
                yield processor, inf
        yield UNKNOWN, inf

    def _behind_the_busiest(self, stretch: Stretch) -> float:
        share = self._busiest and self._busiest.over(Period(stretch.use.since, stretch.use.until))
        return (share - stretch.busy_share) * stretch.measured if share and share >= WELL_USED else 0.0

    def _time_spinning(self, stretch: Stretch) -> float:
        """In a collective call, while a straggler was at work."""
        use = stretch.use
        if not self.balance or stretch.gpu.name not in self._waiting or stretch.busy_share < WELL_USED:
            return 0.0
        if self.balance.sign == "fuller" and use.sm_active < WELL_USED * self._fullest * use.busy:
            return use.busy - use.sm_active / self._fullest
        share = self._latest and self._latest.over(Period(use.since, use.until))
        return use.busy - share * stretch.measured if share and share < WELL_USED * stretch.busy_share else 0.0

    def _of_busy_time(self, stretch: Stretch) -> Claims:
        use, gpu, site = stretch.use, stretch.gpu, self._site
        if gpu.name in self._stuck or gpu.stuck_since is None:
            yield "stuck", use.stuck
        else:
            yield "stuck", use.busy * Period(gpu.stuck_since + site.stuck_after, inf).share_of(use.since, use.until)
        yield "overheated", use.overheated
        yield "power_brake", use.braked
        if not use.busy or use.stuck or use.overheated + use.braked > use.busy / 2:
            return
        power, traffic = stretch.power_share, use.memory_active / use.busy
        got_stuck = gpu.name in self._stuck or gpu.stuck_since is not None
        if got_stuck and power is not None and looks_stuck(stretch.busy_share, power, traffic, site):
            return  # it does not count as stuck yet, and is no other cause's
        is_faint = power is not None and power < _LOW_POWER and traffic < _LITTLE_TRAFFIC
        if spun := self._time_spinning(stretch):
            yield "straggler", spun
        elif use.sm_active:
            if use.sm_active < _FEW_MULTIPROCESSORS * use.busy:
                yield "small_kernels", use.busy - use.sm_active
        elif is_faint and stretch.busy_share >= WELL_USED and use.since >= (use.other_work_at or 0):
            yield "small_kernels", use.busy * (1 - (power or 0))


def _last_work(gpu: Gpu) -> float:
    return max((use.until for use in gpu.uses if use.busy > use.stuck), default=gpu.uses[0].since)


def _is_short_of_memory(stretch: Stretch) -> bool:
    """Without pressure files, the sign is a wait for storage with no room left for the page cache."""
    host = stretch.node.host
    if host.memory_share >= _FULL_MEMORY and (host.storage_wait or 0) >= _LEAST_STORAGE_WAIT:
        return True
    return (host.memory_pressure or 0) >= max(_LEAST_MEMORY_WAIT, (host.storage_wait or 0) / 2)


def _stalls(stretch: Stretch) -> Claims:
    """A wait explains no more idle time than it lasted."""
    host = stretch.node.host
    if _is_short_of_memory(stretch):
        yield "memory_short", max(host.memory_pressure or 0, host.storage_wait or 0) * stretch.measured
    elif (wait := host.storage_wait or 0) >= _LEAST_STORAGE_WAIT:
        yield "storage", wait * stretch.measured


def _processor_cause(stretch: Stretch) -> str | None:
    """Only the processor time beyond the cores that may have spun for a working GPU is evidence."""
    host, gpus, spinning = stretch.node
    if host.cpu is None:
        return None
    computed_meanwhile = host.cpu - spinning >= 0.7 * (1 - spinning / gpus)
    if (host.cpu_pressure or 0) >= _LEAST_CPU_WAIT and host.cpu >= _HELPER_CORES:
        return "all_cores_busy"
    if not computed_meanwhile:
        return None
    if host.cores and host.cpu >= _FULL_CORES * host.cores:
        return "all_cores_busy"
    is_one_each = _FULL_CORE * gpus <= host.cpu <= gpus + spinning + _HELPER_CORES
    return "one_core_busy" if is_one_each or _FULL_CORE <= host.cpu <= 1 + _HELPER_CORES else None


def _time_at_rest(stretch: Stretch) -> float:
    """All of a stretch in which nothing moved, or the quiet end of one whose processor time the GPU's work explains."""
    use, (host, gpus, spinning) = stretch.use, stretch.node
    if host.cpu is None or (host.storage_wait or 0) >= _LEAST_STORAGE_WAIT or host.traffic >= _TRICKLE_BYTES:
        return 0.0
    if not spinning and host.cpu < 2 * _AT_REST:
        return inf
    quiet = min(1.0, (use.quiet or 0) / max(use.until - use.since, 1e-9))
    others_worked = spinning > gpus * (1 - quiet) + _AT_REST
    return quiet * stretch.measured if not others_worked and host.cpu - spinning < quiet / 4 else 0.0
