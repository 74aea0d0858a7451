"""A snapshot as samples of the families in `families.py`."""

from collections.abc import Iterator

from gpuledger import __version__
from gpuledger.devices.records import Activity
from gpuledger.ledger.accounts import HELD_STATES, SECOND, States, Usage
from gpuledger.outputs.sensor_names import by_metric
from gpuledger.outputs.snapshot import Snapshot, granted_holder

MetricSample = tuple[str, tuple[str, ...], float]
"""The family's name, the values of its labels, and the value."""


def samples(snapshot: Snapshot) -> Iterator[MetricSample]:
    for part in (_gpus, _jobs, _holdings, _users, _daemon):
        yield from part(snapshot)


def _gpus(snapshot: Snapshot) -> Iterator[MetricSample]:
    for gpu in snapshot.gpus():
        card, reading = gpu.card, snapshot.readings.get(gpu.card.uuid)
        labels = (str(card.gpu), card.uuid)
        minor = "" if card.minor is None else str(card.minor)
        yield "gpu_info", (*labels, card.model, minor, card.driver, card.bus_id), 1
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
        for xid in account.xids:
            if gpu := snapshot.accounts.gpus.get(xid.uuid):
                yield "job_xid_errors_total", (*labels, str(gpu.card.gpu), xid.uuid, str(xid.code)), xid.times


def _holdings(snapshot: Snapshot) -> Iterator[MetricSample]:
    accounts, holders = snapshot.accounts, snapshot.holders()
    for (key, device), holding in accounts.holdings.items():
        gpu, account = accounts.gpus.get(device[0]), accounts.jobs[key]
        if gpu is None:
            continue
        labels = (account.job.id, account.job.user, str(gpu.card.gpu), *device)
        yield from _usage("job", labels, holding.usage, metered=gpu.meter.energy is not None)
        if account.previous and holding.job_serial == account.serial:
            run, usage = (*labels, str(account.run)), holding.run_usage
            yield from _usage("job_run", run, usage, metered=gpu.meter.energy is not None)
            yield "job_run_memory_active_seconds_total", run, usage.memory_active / SECOND
        if holding.other_work_at is not None:
            yield "job_other_work_timestamp_seconds", labels, holding.other_work_at
        reading = snapshot.readings.get(device[0])
        activity = (reading and reading.activity.get(device[1])) or Activity()
        if holding.usage.sm_active or activity.sm_active is not None:
            yield "job_sm_active_seconds_total", labels, holding.usage.sm_active / SECOND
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
            if holding.memory_bytes is not None:
                yield "job_memory_used_bytes", labels, holding.memory_bytes


def _users(snapshot: Snapshot) -> Iterator[MetricSample]:
    metered = {gpu.card.model for gpu in snapshot.accounts.gpus.values() if gpu.meter.energy is not None}
    monitored = {
        r.card.model for r in snapshot.readings.values() for a in r.activity.values() if a.sm_active is not None
    }
    for key, user in snapshot.accounts.users.items():
        yield from _usage("user", key, user.usage, metered=key.model in metered or user.usage.energy > 0)
        if user.usage.sm_active or key.model in monitored:
            yield "user_sm_active_seconds_total", key, user.usage.sm_active / SECOND
        yield "user_first_seen_timestamp_seconds", key, user.first_seen


def _usage(who: str, labels: tuple[str, ...], usage: Usage, metered: bool) -> Iterator[MetricSample]:
    for state, microseconds in zip(HELD_STATES, usage, strict=False):
        yield f"{who}_gpu_seconds_total", (*labels, state), microseconds / SECOND
    yield f"{who}_dormant_seconds_total", labels, usage.dormant / SECOND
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
