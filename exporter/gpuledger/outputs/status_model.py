"""What may be said of each card, device and holder now, which is the last interval, as for the gauges of /metrics.

A figure that was not measured in that interval is None.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.definitions import idle
from gpuledger.devices.records import Activity, Card, DeviceKey, Instance, Reading
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.jobs.records import Job, JobKey
from gpuledger.ledger.accounts import SECOND, GpuAccount, Holders, Holding, States, Usage, XidCount
from gpuledger.ledger.shares import work_share
from gpuledger.outputs.snapshot import Snapshot, granted_holder

_XIDS_SHOWN_SECONDS = 86400
_FELL_OFF_THE_BUS = 79


class HolderView(NamedTuple):
    job: Job
    mig: str
    held_seconds: float
    busy: float | None = None
    """The share of the device that this job's own work takes."""
    overall: float | None = None
    """Its efficiency over all the time that it has held the device."""
    unmeasured_share: float = 0.0
    memory_bytes: int | None = None
    quiet_seconds: float | None = None
    suspended: bool = False
    granted_to: Job | None = None
    """The job whose device it works on."""
    stuck_seconds: float = 0.0


class DeviceView(NamedTuple):
    state: str
    holders: list[HolderView]
    doubt: str = ""
    """Why it is not known who holds the device. Any `holders` are then the last known ones."""
    instance: Instance | None = None


class XidView(NamedTuple):
    code: int
    at: float
    is_past: bool


class CardView(NamedTuple):
    card: Card
    reading: Reading | None
    devices: list[DeviceView]
    """Its MIG instances. A card that is whole, has no instance or cannot be read is one device."""
    history: tuple[States, ...] = ()
    """Its totals, the oldest first."""
    xids: tuple[XidView, ...] = ()
    spare_slices: int = 0
    is_missing: bool = False


def cards(snapshot: Snapshot) -> list[CardView]:
    """In the order of their indices, and the missing ones last."""
    holders, missing = snapshot.holders(), snapshot.missing()
    views = [_card(snapshot, gpu, holders)._replace(is_missing=gpu in missing) for gpu in snapshot.gpus()]
    unread = [DeviceView("unknown", [], "the card cannot be read")]
    views += (CardView(Card("", index), None, unread) for index in snapshot.unidentified())
    return sorted(views, key=lambda view: (view.is_missing, view.card.gpu))


def job_number(job: Job) -> str:
    """An array task goes by the name that squeue gives it."""
    return job.array_id or job.id


def work(activity: Activity) -> float | None:
    """The share of the interval at work, on the busiest engine."""
    return activity.engine_busy or None if activity.busy is None else work_share(activity)


def _card(snapshot: Snapshot, gpu: GpuAccount, holders: Holders) -> CardView:
    card, reading = gpu.card, snapshot.readings.get(gpu.card.uuid)
    booked = gpu.states.since(snapshot.before.gpus.get(card.uuid, gpu).states)
    spare = card.slices - sum(instance.slices for instance in card.instances) if reading and booked.free else 0
    if reading is None:
        devices = [_unread(snapshot, card, holders)]
    elif card.instances:
        instances = sorted(card.instances, key=lambda instance: instance.id.zfill(9))
        devices = [_device(snapshot, reading, instance, holders, booked) for instance in instances]
    elif spare:
        devices = [DeviceView("free", [])]
    else:
        devices = [_device(snapshot, reading, None, holders, booked)]
    history = (*snapshot.recent.get(card.uuid, ()), gpu.states)
    health = snapshot.accounts.health.get(card.uuid)
    xids = tuple(_xids(health.xids if health else (), reading, snapshot.wall))
    return CardView(card, reading, devices, history, xids, spare)


def _xids(counts: tuple[XidCount, ...], reading: Reading | None, now: float) -> Iterator[XidView]:
    for xid in sorted(counts, key=lambda xid: -xid.last):
        if xid.code in HARDWARE_XIDS and now - xid.last < _XIDS_SHOWN_SECONDS:
            is_past = reading is not None and (not reading.faulty or xid.code == _FELL_OFF_THE_BUS)
            yield XidView(xid.code, xid.last, is_past)


def _unread(snapshot: Snapshot, card: Card, holders: Holders) -> DeviceView:
    devices = sorted((device for device in holders if device[0] == card.uuid), key=lambda device: device[1].zfill(9))
    views = [_holder(snapshot, key, holders[device]) for device in devices for key in sorted(holders[device])]
    doubt = "the jobs cannot be read" if snapshot.owners is None else "" if views else "the card cannot be read"
    return DeviceView("unmeasured" if views else "unknown", views, doubt)


def _device(
    snapshot: Snapshot, reading: Reading, instance: Instance | None, holders: Holders, booked: States
) -> DeviceView:
    """`booked` is what the whole card gained in the interval."""
    device = reading.card.uuid, instance.id if instance else ""
    activity, held = reading.activity.get(device[1], Activity()), holders.get(device, {})
    doubt = _doubt(snapshot, device, activity, bool(held))
    if not held:
        if snapshot.owners is None or device in snapshot.unnamed:
            return DeviceView("unknown", [], doubt, instance)
        return DeviceView(_unheld_state(activity, booked), [], doubt, instance)

    span = sum(booked) * (instance.slices / reading.card.slices if instance else 1)
    earlier = {key: snapshot.before.holdings.get((key, device)) for key in held}
    gains = {key: _gain(held[key], earlier[key], span) for key in held}
    is_measured = any(gain.busy + gain.idle for gain in gains.values())
    views = []
    for key, holding in sorted(held.items()):
        view = _holder(snapshot, key, held)._replace(memory_bytes=holding.memory_bytes)
        # Quiet time stands still while the job is excused, and then says nothing of now.
        if is_measured and (before := earlier[key]) and holding.quiet > before.quiet:
            view = view._replace(quiet_seconds=holding.quiet / SECOND)
        if gains[key].busy:
            view = view._replace(stuck_seconds=holding.stuck_for / SECOND)
        # With no utilization only the pauses are measured, which would make any job 0% busy.
        if is_measured and work(activity) is not None:
            view = _with_shares(view, holding.usage, min(1.0, gains[key].busy / span))
        views.append(view)
    state = "busy" if any(gain.busy for gain in gains.values()) else "idle" if is_measured else "unmeasured"
    return DeviceView(state, views, doubt, instance)


def _doubt(snapshot: Snapshot, device: DeviceKey, activity: Activity, is_held: bool) -> str:
    if snapshot.owners is None:
        return "the jobs cannot be read"
    if is_held:
        return ""
    if device in snapshot.unnamed:
        return "it is granted to a job whose user is not known yet"
    if activity.processes is None:
        return "the driver does not list its processes"
    if any(process.compute and process.pid not in snapshot.owners for process in activity.processes):
        return "a process on it cannot be traced to a user"
    return ""


def _unheld_state(activity: Activity, booked: States) -> str:
    if (share := work(activity)) is None:
        return "free" if activity.processes == () else "unknown"
    is_of_a_job_that_left = booked.busy and not booked.stray
    return "stray" if share and not is_of_a_job_that_left else "free"


def _gain(holding: Holding, earlier: Holding | None, span: float) -> Usage:
    """Nothing where the counters have jumped, as when a requeued job brings its earlier runs along."""
    before = earlier.usage if earlier else Usage()
    gain = Usage(holding.usage.busy - before.busy, holding.usage.idle - before.idle)
    return gain if span and min(gain) >= 0 and sum(gain) <= span + 1 else Usage()


def _holder(snapshot: Snapshot, key: JobKey, held: dict[JobKey, Holding]) -> HolderView:
    jobs, holding, owner = snapshot.accounts.jobs, held[key], granted_holder(key, held)
    return HolderView(
        jobs[key].job,
        holding.mig,
        max(0, holding.until - holding.since),
        suspended=key in snapshot.suspended,
        granted_to=jobs[owner].job if owner else None,
    )


def _with_shares(view: HolderView, usage: Usage, busy: float) -> HolderView:
    unmeasured = usage.unmeasured / (usage.busy + usage.idle + usage.unmeasured or 1)
    overall = idle.efficiency(usage.busy, usage.idle, usage.stuck)
    return view._replace(busy=busy, overall=overall, unmeasured_share=unmeasured)
