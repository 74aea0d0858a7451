"""What one run of a job did on one node's host, over any part of that run and in all."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpuledger.analysis.diagnosis.rates import Rate
from gpuledger.history.records import HostRecord
from gpuledger.inputs.times import Period

_READING_SECONDS = 45
"""The host is read less often than the GPUs, so a reading stands in for the time this near to it."""
_LEAST_FIRST_SECONDS, _LONGEST_FIRST_SECONDS = 10, 120
_RATES = ("cpu", "cpu_pressure", "memory_pressure", "io_pressure", "blocked", "read_bytes", "written_bytes")


class HostLoad(NamedTuple):
    """Means for each second, so `cpu` is a number of cores and a wait is a share. None is "not measured"."""

    cpu: float | None = None
    cpu_pressure: float | None = None
    memory_pressure: float | None = None
    io_pressure: float | None = None
    blocked: float | None = None
    read_bytes: float | None = None
    written_bytes: float | None = None
    cores: float | None = None
    memory_bytes: float | None = None
    memory_limit_bytes: float | None = None

    @property
    def storage_wait(self) -> float | None:
        return self.blocked if self.io_pressure is None else self.io_pressure

    @property
    def traffic(self) -> float:
        return (self.read_bytes or 0) + (self.written_bytes or 0)

    @property
    def memory_share(self) -> float:
        return (self.memory_bytes or 0) / self.memory_limit_bytes if self.memory_limit_bytes else 0.0


class NodeHost:
    def __init__(self, node: str, records: Iterable[HostRecord], life: Period) -> None:
        self.node, self.life = node, life
        self.records = sorted(records, key=lambda record: (record.until, record.since))
        timed = _fitted(self.records, life)
        self._rates = [Rate((r.since, r.until, getattr(r, name)) for r in timed) for name in _RATES]
        for levels in ([r.cores for r in timed], _memory_levels(timed), [r.memory_limit_bytes for r in timed]):
            pairs = zip(timed, levels, strict=True)
            self._rates.append(Rate((r.since, r.until, level and level * (r.until - r.since)) for r, level in pairs))

    def load(self, period: Period) -> HostLoad:
        near = Period(period.since - _READING_SECONDS, period.until + _READING_SECONDS)
        return HostLoad._make(rate.over(near) if (own := rate.over(period)) is None else own for rate in self._rates)

    def total(self, name: str) -> float | None:
        return _sum(getattr(record, name) for record in self.records)

    def highest(self, name: str) -> float | None:
        return max((value for record in self.records if (value := getattr(record, name)) is not None), default=None)


def within(records: Iterable[HostRecord], period: Period) -> list[HostRecord]:
    """As far as they lie in a period that may cut the job. A first reading near its start holds earlier times too."""
    kept = []
    for record in records:
        is_older = record.since == record.until < period.since + _LONGEST_FIRST_SECONDS
        if not is_older and (share := period.share_of(record.since, record.until)):
            amounts: dict[str, Any] = {name: getattr(record, name) and share * getattr(record, name) for name in _RATES}
            since, until = max(record.since, period.since), min(record.until, period.until)
            kept.append(record._replace(since=since, until=until, **amounts))
    return kept


def _fitted(records: Sequence[HostRecord], life: Period) -> list[HostRecord]:
    """A job does nothing outside its life, so what was booked later belongs to its last stretch."""
    fitted: list[HostRecord] = []
    for index, record in enumerate(records):
        since, until = max(record.since, life.since), min(record.until, life.until)
        is_first = index == 0 and record.since == record.until
        # What was counted before the first reading, unless it is so much that the job must be older.
        is_plausible = (record.cpu or 0) <= 1.1 * (record.cores or 0) * (until - life.since)
        if is_first and is_plausible and until - life.since >= _LEAST_FIRST_SECONDS:
            since = life.since
        if until > since:
            fitted.append(record._replace(since=since, until=until))
        elif fitted and record.since >= life.until:
            sums: dict[str, Any] = {name: _sum((getattr(fitted[-1], name), getattr(record, name))) for name in _RATES}
            fitted[-1] = fitted[-1]._replace(**sums)
    return fitted


def _memory_levels(records: Sequence[HostRecord]) -> list[float | None]:
    """The most that each is known to have held. A job's last reading may come after it has freed everything."""
    levels, before = [], None
    for record in records:
        is_new_peak = before is None or (record.memory_peak_bytes or 0) > (before.memory_peak_bytes or 0)
        known = (record.memory_bytes, before and before.memory_bytes, record.memory_peak_bytes if is_new_peak else None)
        levels.append(max((level for level in known if level is not None), default=None))
        before = record
    return levels


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def figures(runs: Sequence[Sequence[NodeHost]]) -> dict[str, Any] | None:
    """For the whole job, and in `nodes` for each node of each run. None if no host was read."""
    measured = [(number, host) for number, run in enumerate(runs, 1) for host in run if host.records]
    if not measured:
        return None
    nodes = [{"run": number, "node": host.node} | _figures([host], host.life.seconds) for number, host in measured]
    seconds = sum(max((host.life.seconds for host in run if host.records), default=0) for run in runs)
    return _figures([host for _, host in measured], seconds) | {"nodes": nodes}


def _figures(hosts: Sequence[NodeHost], seconds: float) -> dict[str, Any]:
    """Cores and traffic are those of all nodes together, and the memory is that of the fullest."""
    loads = [(host.load(host.life), host.life.seconds) for host in hosts]

    def together(name: str) -> float | None:
        total = _sum(value * length for load, length in loads if (value := getattr(load, name)) is not None)
        return None if total is None or not seconds else round(total / seconds, 6)

    def share(name: str) -> float | None:
        known = [(value, length) for load, length in loads if (value := getattr(load, name)) is not None]
        return min(1.0, sum(v * length for v, length in known) / sum(length for _, length in known)) if known else None

    memories = [(host.highest("memory_peak_bytes"), host.highest("memory_limit_bytes")) for host in hosts]
    peak, limit = max(memories, key=lambda pair: ((pair[0] or 0) / pair[1] if pair[1] else 0, pair[0] or 0))
    cpu, kills = (_sum(host.total(name) for host in hosts) for name in ("cpu", "oom_kills"))
    return {
        "cpu_hours": None if cpu is None else cpu / 3600,
        "cores": together("cores"),
        "cores_busy": together("cpu"),
        "peak_memory_bytes": peak,
        "memory_limit_bytes": limit,
        "oom_kills": None if kills is None else round(kills),
        **{name: _sum(host.total(name) for host in hosts) for name in ("read_bytes", "written_bytes")},
        "cpu_wait": share("cpu_pressure"),
        "memory_wait": share("memory_pressure"),
        "storage_wait": share("storage_wait"),
        "storage_wait_is_sampled": any(load.io_pressure is None and load.blocked is not None for load, _ in loads),
    }
