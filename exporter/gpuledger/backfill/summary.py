"""What a run found, as the JSON of `backfill`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuledger.backfill import storage
from gpuledger.backfill.additions import Additions
from gpuledger.backfill.nodes import Node
from gpuledger.backfill.stretches import widened, within
from gpuledger.backfill.trends import BUCKET_SECONDS, CARD_TIME, USER_TIME
from gpuledger.common.units import duration
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings, pattern

_MOST_NAMED = 5


class Lack(NamedTuple):
    since: float
    until: float
    seconds: float
    """Of those between."""


class Findings(NamedTuple):
    asked: Period
    searched: Period
    filled: Mapping[Node, Sequence[Period]] = {}
    lacking: Mapping[Node, Lack] = {}
    """What the books do not have either."""
    never_scraped: Sequence[str] = ()
    rollups: Mapping[str, int | None] = {}
    """By grain, how many get something. None if it is not known when they are taken."""
    lacks_card_energy: bool = False


def document(findings: Findings, additions: Additions, site: SiteSettings, clock: Clock) -> dict[str, Any]:
    gaps = widened((stretch for own in findings.filled.values() for stretch in own), BUCKET_SECONDS)
    rows = [
        {
            "since": clock.iso(gap.since),
            "until": clock.iso(gap.until),
            "nodes": sorted(node.name for node, own in findings.filled.items() if within(own, gap)),
            "allocated_hours": sum(additions.sums(USER_TIME.record, gap).values()) / 3600,
            "gpu_hours": sum(additions.sums(CARD_TIME.record, gap).values()) / 3600,
        }
        for gap in gaps
    ]
    lacking = {
        node: own
        for node, own in sorted(findings.lacking.items(), key=lambda entry: (-entry[1].seconds, entry[0].name))
        if own.seconds >= 1 and not re.fullmatch(pattern(site.retired_nodes), node.name)
    }
    return {
        "period": clock.describe(findings.asked),
        "since": clock.iso(findings.searched.since),
        "until": clock.iso(findings.searched.until),
        "rows": rows,
        "allocated_hours": sum(row["allocated_hours"] for row in rows),
        "gpu_hours": sum(row["gpu_hours"] for row in rows),
        "rollups": {grain: findings.rollups.get(grain) or 0 for grain in ("1m", "1h", "1d")},
        "samples": len(additions),
        "run": additions.run,
        "lacking": [
            {
                "node": node.name,
                "cluster": node.targets[-1][0],
                "since": clock.iso(own.since),
                "until": clock.iso(own.until),
                "hours": own.seconds / 3600,
            }
            for node, own in lacking.items()
        ],
        "never_scraped": list(findings.never_scraped),
        "notes": list(_notes(findings, lacking, bool(rows), clock)),
    }


def _notes(findings: Findings, lacking: Mapping[Node, Lack], adds: bool, clock: Clock) -> Iterator[str]:
    for is_in_books, text in ((False, "The books have nothing of"), (True, "The books too lack a part of")):
        if own := [
            f"{n.name} ({duration(lost.seconds)})" for n, lost in lacking.items() if n.is_in_books == is_in_books
        ]:
            yield f"{text} {_listed(own)}. That time is still missing; a later run with more books adds it."
    if findings.never_scraped:
        yield f"Left out, since Prometheus knows none of their cards: {_listed(findings.never_scraped)}."
    if findings.lacks_card_energy:
        yield "These books do not have the cards' whole energy, so only the jobs' share of it is added."
    if adds and None in findings.rollups.values():
        yield "Prometheus has taken no daily roll-up yet. Run this again in a day, for what its first leaves out."
    if findings.searched.since > findings.asked.since:
        yield f"The time before {clock.show(findings.searched.since)} is left out: it is past Prometheus's retention."
    if findings.searched.until < findings.asked.until:
        wait = findings.asked.until + storage.HEAD_SECONDS
        again = f"after {clock.show(wait)}" if wait > clock.now else "once it has saved that"
        yield (
            f"The time after {clock.show(findings.searched.until)} was not looked at, since Prometheus is still "
            f"writing it. For a gap there, run this again {again}."
        )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
