"""The nodes: what is wrong and what to do, how fresh each is, and where the books differ from Slurm."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response

from gpuledger.analysis import slurm_differences
from gpuledger.analysis.faults import Incident
from gpuledger.common import units
from gpuledger.common.errors import UsageError
from gpuledger.common.text import counted, listed
from gpuledger.common.units import hours
from gpuledger.devices.xid_catalogue import FELL_OFF_THE_BUS, HARDWARE_XIDS, IF_LOST, TO_RESET
from gpuledger.documents import incident_letters, model_tables
from gpuledger.history.policy_records import FAULT, FAULTY_CARD
from gpuledger.history.scheduler_records import Downtime
from gpuledger.hub import freshness, node_list
from gpuledger.inputs.times import Period
from gpuledger.portal.pages import cluster, owners_history
from gpuledger.portal.pages.listing import Field, Listing
from gpuledger.portal.pages.page import Page, PageOf

router = APIRouter()
Row = dict[str, Any]
_MOST_FAULTS = 30
_IF_MISSING = "See that the node is up and its service runs. If it is gone for good, run `gpuledger hub retire`."


@router.get("/nodes")
def nodes(page: PageOf) -> Response:
    period, is_admin = page.use_period("7d"), page.view.is_admin
    fields = [
        Field("node", "Node", link=lambda row: page.jobs_url(node=row["node"])),
        *[Field("cluster", "Cluster")] * (len({node.cluster for node in page.nodes_here}) > 1),
        Field("state", "Records"),
        Field("gpus", "GPUs", str),
        Field("behind_seconds", "Their age", units.duration),
        Field("cause", "Cause"),
    ]
    if (state := page.asked.get("state")) not in (None, *freshness.STATES):
        raise UsageError(f"`state` must be {listed(freshness.STATES, 'or')}, not {state!r:.40}")
    listing, rows = (
        Listing(page, "nodes", fields, "state", False),
        node_list.document(page.nodes_here, page.clock)["rows"],
    )
    listing.take_from(row for row in rows if state in (None, row["state"]))
    if listing.wants_csv:
        return listing.download()
    faults = [
        *_missing(rows),
        *_broken(page, broken := [each for each in page.history.incidents(period) if each.closed_at is None]),
        *_unreadable(page, broken),
        *(
            row
            for row in page.own(("xids", *page.typed_period.items()), lambda: list(_xids(page, period)))
            if all(row["uuid"] != each.uuid for each in broken)
        ),
    ]
    report = cluster.table_by_model(page, period)
    return page.render(
        "nodes.j2",
        "Nodes",
        answer=_answer(rows, faults, is_admin),
        when=page.clock.describe(period),
        faults=faults[:_MOST_FAULTS],
        more_faults=len(faults[_MOST_FAULTS:]),
        drained=page.shared("drained", lambda: _drained(page)),
        listing=listing,
        states=freshness.STATES,
        differences=report["differences"],
        largest=model_tables.differences(report)[1:],
    )


def _answer(rows: list[Row], faults: list[Row], is_admin: bool) -> str:
    counts = Counter(row["state"] for row in rows)
    expected = sum(counts[state] for state in (freshness.FRESH, freshness.BEHIND, freshness.ABSENT))
    if not expected:
        return "The hub polls no node, so it knows nothing of their present state."
    told = f"The hub has fresh records from {counts[freshness.FRESH]:,} of {counted(expected, 'node')}."
    if troubled := len({fault["node"] for fault in faults}):
        return f"{troubled:,} {'node needs' if troubled == 1 else 'nodes need'} a look. {told}"
    return f"{told} It knows of no fault{'' if is_admin else ' that concerns your jobs'}."


def _missing(rows: list[Row]) -> Iterator[Row]:
    for row in (row for row in rows if row["state"] in (freshness.BEHIND, freshness.ABSENT)):
        yield {"node": row["node"], "text": f"It is {row['state']}: {row['cause']}.", "advice": _IF_MISSING, "jobs": []}


def _broken(page: Page, incidents: list[Incident]) -> Iterator[Row]:
    for each in incidents[:_MOST_FAULTS]:
        since = Period(each.since, page.clock.now)
        found = page.history.policy_record(since, {"action": [FAULT, FAULTY_CARD]}, with_evidence=True).entries
        own = [entry for entry in found if (entry.evidence or {})["uuid"] == each.uuid]
        hit, placed = ([(e.job, e.user, e.cluster) for e in own if e.action == kind] for kind in (FAULT, FAULTY_CARD))
        yield {
            "node": each.node,
            "text": f"GPU {each.gpu} has a fault since {page.clock.show(each.since)}: {listed(each.signs)}.",
            "advice": "",
            "steps": list(incident_letters.steps(each, page.site, own)),
            "jobs": hit,
            "placed": placed,
        }


def _unreadable(page: Page, broken: list[Incident]) -> Iterator[Row]:
    fresh = {node.name for node in page.nodes_here if node.state == freshness.FRESH}
    for card in cluster.gpus_now(page)[0]:
        if (
            card.state == "unknown"
            and card.node in fresh
            and all((card.node, card.gpu) != (b.node, b.gpu) for b in broken)
        ):
            yield {"node": card.node, "text": f"GPU {card.gpu} cannot be read.", "advice": IF_LOST, "jobs": []}


def _xids(page: Page, period: Period) -> Iterator[Row]:
    jobs: dict[tuple[str, int], set[tuple[str, ...]]] = {}
    for fault in (fault for fault in page.history.faults(period) if fault.xid in HARDWARE_XIDS):
        jobs.setdefault((fault.uuid, fault.xid), set()).add(fault.job)
    devices = {device.uuid: device for device in owners_history.devices(page, period)} if jobs else {}
    for (uuid, xid), own in sorted(jobs.items()):
        if device := devices.get(uuid):
            text = f"GPU {device.gpu} had a hardware fault in this period: Xid {xid}, {HARDWARE_XIDS[xid]}."
            advice = IF_LOST if xid == FELL_OFF_THE_BUS else TO_RESET
            yield {
                "node": device.node,
                "uuid": uuid,
                "text": text,
                "advice": f"Unless that has been dealt with: {advice}",
                "jobs": sorted(own),
            }


def _drained(page: Page) -> list[Downtime]:
    now = page.clock.now
    view = page.history.scheduler_view(Period(now - 1, now))
    return list({each.node: each for each in view.downtime}.values()) if view else []


@router.get("/differences")
def differences(page: PageOf) -> Response:
    period = page.use_period("7d")
    fields = [
        Field(
            "job",
            "Job",
            link=lambda row: page.job_url(row["job"], row["user"], row["cluster"]) if row["allocated_hours"] else None,
        ),
        Field("user", "User"),
        Field("allocated_hours", "Here, h", hours),
        Field("sacct_hours", "In Slurm, h", hours),
        Field("unexplained_hours", "Unexplained, h", hours),
        Field("explanation", "Cause"),
    ]
    listing = Listing(page, "differences", fields, "unexplained_hours")
    listing.take_from(rows := list(map(slurm_differences.as_row, page.history.differences(period))))
    if listing.wants_csv:
        return listing.download()
    unexplained = sum(bool(row["unexplained_hours"]) for row in rows)
    if not page.view.is_admin:
        answer = "Only admins see the jobs on which the books and Slurm differ."
    elif page.history.scheduled(period, []) is None:
        answer = "The hub does not read Slurm's records, so it has compared nothing."
    else:
        answer = f"The books differ from Slurm's records on {counted(len(rows), 'finished job')}"
        answer += f", {unexplained:,} of them for no known cause." if rows else "."
    return page.render(
        "differences.j2", "Differences from Slurm", answer=answer, when=page.clock.describe(period), listing=listing
    )
