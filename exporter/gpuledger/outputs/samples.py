"""A snapshot as samples of the families in `families.py`."""

from collections.abc import Iterator
from itertools import chain

from gpuledger import __version__
from gpuledger.devices.records import Activity
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import HELD_STATES, SECOND, States, Usage
from gpuledger.outputs.sensor_names import by_metric
from gpuledger.outputs.snapshot import Snapshot, granted_holder

MetricSample = tuple[str, tuple[str, ...], float]
"""The family's name, the values of its labels, and the value."""
HOST_METRICS: dict[str, tuple[str, tuple[str, ...], int]] = {
    "cpu": ("job_cpu_seconds_total", (), SECOND),
    "oom_kills": ("job_oom_kills_total", (), 1),
    "read_bytes": ("job_storage_bytes_total", ("read",), 1),
    "written_bytes": ("job_storage_bytes_total", ("write",), 1),
    **{f"{name}_pressure": ("job_pressure_seconds_total", (name,), SECOND) for name in ("cpu", "memory", "io")},
    "blocked": ("job_blocked_seconds_total", (), SECOND),
    "cores": ("job_cpu_cores", (), 1),
    **{f"memory_{name}": (f"job_host_memory_{name}", (), 1) for name in ("bytes", "peak_bytes", "limit_bytes")},
}
"""By a field of HostUsage: the family, the value of its own label, and how many of the field's units make its one."""
THROTTLE_REASONS = {"heat": "overheated", "power_brake": "braked"}
"""The field of Usage for each."""


def samples(snapshot: Snapshot) -> Iterator[MetricSample]:
    return chain.from_iterable(part(snapshot) for part in (_gpus, _jobs, _holdings, _users, _daemon))


def _gpus(snapshot: Snapshot) -> Iterator[MetricSample]:
    for gpu in snapshot.gpus():
        card, reading = gpu.card, snapshot.readings.get(gpu.card.uuid)
        labels = (str(card.gpu), card.uuid)
        minor = "" if card.minor is None else str(card.minor)
        yield "gpu_info", (*labels, card.model, minor, card.driver, card.bus_id, card.vendor), 1
        yield "gpu_up", labels, int(reading is not None)
        yield "gpu_first_seen_timestamp_seconds", labels, gpu.first_seen
        for state, microseconds in zip(States._fields, gpu.states, strict=True):
            yield "gpu_seconds_total", (*labels, state), microseconds / SECOND
        if gpu.meter.energy is not None:
            yield "gpu_energy_joules_total", labels, gpu.meter.energy / 1000
        if health := snapshot.accounts.health.get(card.uuid):
            for key, total, _ in health.tallies:
                yield key[0], labels + key[1:], total
            for xid in health.xids:
                yield "gpu_xid_errors_total", (*labels, str(xid.code)), xid.times
                yield "gpu_xid_last_timestamp_seconds", (*labels, str(xid.code)), xid.last
        if reading is None:
            continue
        for key, value in by_metric(reading.values).items():
            yield key[0], labels + key[1:], value
        if (owners := snapshot.owners) is not None:
            processes = (process for activity in reading.activity.values() for process in activity.processes or ())
            yield (
                "gpu_memory_unattributed_bytes",
                labels,
                sum(p.memory_bytes or 0 for p in processes if p.pid not in owners),
            )
        for instance in card.instances:
            yield "mig_info", (*labels, instance.id, instance.profile, ",".join(instance.uuids)), 1
            yield "mig_share_ratio", (*labels, instance.id), instance.slices / card.slices
    for index in snapshot.unidentified():
        yield "gpu_up", (str(index), ""), 0


def _jobs(snapshot: Snapshot) -> Iterator[MetricSample]:
    for key, account in snapshot.accounts.jobs.items():
        job = account.job
        labels = (job.id, job.user)
        about = (job.scheduler, job.account, job.partition, job.app, job.array_id, job.account_source)
        yield "job_info", labels + about, 1
        yield "job_start_timestamp_seconds", labels, account.started
        if account.ended is not None:
            yield "job_end_timestamp_seconds", labels, account.ended
        if last := account.previous:
            now, before = (*labels, str(account.run)), (*labels, str(account.run - 1))
            yield "job_run_start_timestamp_seconds", (*now, job.account, job.partition), account.run_started
            yield "job_run_start_timestamp_seconds", (*before, last.job.account, last.job.partition), last.started
            yield "job_run_end_timestamp_seconds", before, last.ended
        if key in snapshot.suspended:
            yield "job_suspended", labels, 1
        if host := account.host_of_all_runs:
            yield from _host(labels, host if account.ended is None else host._replace(memory_bytes=None))
        for xid in account.xids:
            if gpu := snapshot.accounts.gpus.get(xid.uuid):
                yield "job_xid_errors_total", (*labels, str(gpu.card.gpu), xid.uuid, str(xid.code)), xid.times


def _host(labels: tuple[str, ...], host: HostUsage) -> Iterator[MetricSample]:
    for field, (name, own, unit) in HOST_METRICS.items():
        if (value := getattr(host, field)) is not None:
            yield name, labels + own, value / unit


def _holdings(snapshot: Snapshot) -> Iterator[MetricSample]:
    accounts, holders = snapshot.accounts, snapshot.holders()
    for (key, device), holding in accounts.holdings.items():
        gpu, account = accounts.gpus.get(device[0]), accounts.jobs[key]
        if gpu is None:
            continue
        labels = (account.job.id, account.job.user, str(gpu.card.gpu), *device)
        is_metered, is_suspect = gpu.meter.energy is not None, holding.held and holding.suspect_for > 0
        yield from _usage("job", labels, holding.usage, is_metered, is_suspect)
        if account.previous and holding.job_serial == account.serial:
            run, usage = (*labels, str(account.run)), holding.run_usage
            yield from _usage("job_run", run, usage, is_metered, is_suspect)
            yield "job_run_memory_active_seconds_total", run, usage.memory_active / SECOND
        if holding.other_work_at is not None:
            yield "job_other_work_timestamp_seconds", labels, holding.other_work_at
        reading = snapshot.readings.get(device[0])
        activity = (reading and reading.activity.get(device[1])) or Activity()
        if holding.usage.sm_active or activity.sm_active is not None:
            yield "job_sm_active_seconds_total", labels, holding.usage.sm_active / SECOND
        if holding.usage.tensor_active or activity.tensor_active is not None:
            yield "job_tensor_active_seconds_total", labels, holding.usage.tensor_active / SECOND
        for reason, field in THROTTLE_REASONS.items():
            if slowed := getattr(holding.usage, field):
                yield "job_throttled_seconds_total", (*labels, reason), slowed / SECOND
        if holding.usage.memory_active or activity.memory_active is not None:
            yield "job_memory_active_seconds_total", labels, holding.usage.memory_active / SECOND
        if holding.memory_peak_bytes is not None:
            yield "job_memory_peak_bytes", labels, holding.memory_peak_bytes
        if not holding.held:
            continue
        yield "job_gpu_info", (*labels, holding.source), 1
        if owner := granted_holder(key, holders[device]):
            yield "job_gpu_trespass_info", (*labels, owner[0], accounts.jobs[owner].job.user), 1
        if reading:
            yield "job_quiet_seconds", labels, holding.quiet / SECOND
            if holding.stuck_for:
                yield "job_stuck_for_seconds", labels, holding.stuck_for / SECOND
            if holding.memory_bytes is not None:
                yield "job_memory_used_bytes", labels, holding.memory_bytes


def _users(snapshot: Snapshot) -> Iterator[MetricSample]:
    metered = {gpu.card.model for gpu in snapshot.accounts.gpus.values() if gpu.meter.energy is not None}
    monitored = {
        r.card.model for r in snapshot.readings.values() for a in r.activity.values() if a.sm_active is not None
    }
    holdings, jobs = snapshot.accounts.holdings, snapshot.accounts.jobs
    suspects = {jobs[key].job.user for (key, _), holding in holdings.items() if holding.held and holding.suspect_for}
    for key, user in snapshot.accounts.users.items():
        yield from _usage("user", key, user.usage, key.model in metered or user.usage.energy > 0, key.user in suspects)
        if user.usage.sm_active or key.model in monitored:
            yield "user_sm_active_seconds_total", key, user.usage.sm_active / SECOND
        yield "user_first_seen_timestamp_seconds", key, user.first_seen


def _usage(who: str, labels: tuple[str, ...], usage: Usage, metered: bool, is_suspect: bool) -> Iterator[MetricSample]:
    """Few jobs are ever stuck, so that counter is left out until it may grow. It then begins at zero."""
    for state, microseconds in zip(HELD_STATES, usage, strict=False):
        yield f"{who}_gpu_seconds_total", (*labels, state), microseconds / SECOND
    yield f"{who}_dormant_seconds_total", labels, usage.dormant / SECOND
    if usage.stuck or is_suspect:
        yield f"{who}_stuck_seconds_total", labels, usage.stuck / SECOND
    if metered:
        yield f"{who}_energy_joules_total", labels, usage.energy / 1000


def _daemon(snapshot: Snapshot) -> Iterator[MetricSample]:
    for name, collector in snapshot.collectors.items():
        yield "collector_success", (name,), int(not collector.error)
        yield "collector_duration_seconds", (name,), round(collector.seconds, 6)
    for spot in snapshot.blind_spots:
        yield "blind_spot_info", (spot,), 1
    for reading, count in snapshot.dropped.items():
        yield "dropped_readings_total", (reading,), count
    yield "driver_released", (), int(snapshot.released)
    if snapshot.simulated:
        yield "simulated", (), 1
    yield "build_info", (__version__,), 1
