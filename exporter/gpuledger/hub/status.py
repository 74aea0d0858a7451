"""Who is on which GPU now, from each node's last page."""

from collections import defaultdict
from collections.abc import Iterator

from gpuledger.definitions.idle import efficiency
from gpuledger.devices.records import Card
from gpuledger.feed.records import FeedHolding, FeedReading, FeedRun, Page
from gpuledger.history.ledger_file import devices_of
from gpuledger.history.records import DeviceStatus
from gpuledger.ledger.accounts import SECOND, Usage


def of_node(name: str, page: Page, is_current: bool) -> Iterator[DeviceStatus]:
    runs, readings = {run.id: run for run in page.runs}, {reading[:2]: reading for reading in page.readings}
    holders = defaultdict(list)
    for holding in page.holdings if is_current else ():
        holders[holding.card, holding.mig].append(holding)
    for card in page.cards:
        for device in (d for d in devices_of(name, Card.from_plain(card.card), page.simulated) if d.share):
            status = DeviceStatus(device, is_current and card.is_present)
            reading = readings.get((card.uuid, device.mig)) if is_current else None
            if reading:
                status = status._replace(utilization=reading.utilization, power_watts=reading.power_watts)
            yield from [_held(status, runs[h.run], h, reading) for h in holders[card.id, device.mig]] or [status]


def _held(status: DeviceStatus, run: FeedRun, holding: FeedHolding, reading: FeedReading | None) -> DeviceStatus:
    usage = Usage(*holding.usage)
    return status._replace(
        memory_used_bytes=holding.memory_bytes,
        is_granted=holding.source != "process",
        held_seconds=(holding.until - holding.since) / SECOND,
        efficiency=efficiency(usage.busy, usage.idle, usage.stuck),
        quiet_seconds=holding.quiet / SECOND,
        stuck_seconds=holding.stuck_for / SECOND,
        unmeasured_seconds=usage.unmeasured / SECOND,
        is_measured=bool(reading and (reading.utilization is not None or holding.quiet)),
        **{name: getattr(run, name) for name in ("jobid", "user", "app", "array_id")},
    )
