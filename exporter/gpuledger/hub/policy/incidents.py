"""A broken card is one incident, from the first sign of its fault until it works again."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, true

from gpuledger.analysis import faults
from gpuledger.analysis.faults import Incident
from gpuledger.devices.records import Card
from gpuledger.documents import incident_letters
from gpuledger.documents.policy_letters import Letter
from gpuledger.feed.records import FeedFault, Page
from gpuledger.history.policy_records import FAULT, FAULTY_CARD, Entry
from gpuledger.hub import freshness
from gpuledger.hub.database import Database
from gpuledger.hub.ingest import validation
from gpuledger.hub.policy import log, outbox, state
from gpuledger.hub.schema import cards, holdings, incidents, node_status, nodes, policy_log, runs
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

_ENDED_BY_IT_SECONDS = 120
"""A fault with no Xid is seen some intervals after the job that it has ended."""


def follow(database: Database, site: SiteSettings, now: float, interval: float) -> None:
    """The admins are told one round after the first sign, since more signs often follow."""
    is_open = incidents.c.closed_at.is_(None)
    troubled = (nodes.c.has_faults == true()) | nodes.c.id.in_(select(incidents.c.node).where(is_open))
    with database.reading() as db:
        query = select(nodes.c.id, node_status.c.page).join(node_status, node_status.c.node == nodes.c.id)
        pages = db.execute(query.where(troubled)).all()
        states = freshness.of_nodes(db, round(now * SECOND), site.retired_nodes) if pages else []
    by_id = {node.id: node for node in states}
    for number, stored in pages:
        with state.writing(database) as db:
            _Node(db, site, now, interval, by_id[number], validation.parsed(stored)).follow()


def listed(db: Connection, *chosen: ColumnElement[bool]) -> Iterator[Incident]:
    """Those of which the admins have been told."""
    query = select(incidents, nodes.c.name, nodes.c.cluster).join(nodes, nodes.c.id == incidents.c.node)
    for row in db.execute(query.where(incidents.c.told != "", *chosen).order_by(incidents.c.id)):
        yield _incident(row._asdict(), row.cluster, row.name)


def _incident(row: dict[str, Any], cluster: str, node: str) -> Incident:
    (gpu, model, *vendor), signs = json.loads(row["card"]), json.loads(row["signs"])
    return Incident(
        cluster, node, row["uuid"], gpu, model, signs, row["remedy"], row["since"], row["closed_at"], *vendor
    )


class _Node:
    def __init__(
        self, db: Connection, site: SiteSettings, now: float, interval: float, node: freshness.NodeState, page: Page
    ) -> None:
        self._db, self._site, self._now, self._interval, self._node, self._page = db, site, now, interval, node, page
        self._cards = {card.uuid: card for card in page.cards}

    def follow(self) -> None:
        query = select(incidents).where(incidents.c.node == self._node.id).order_by(incidents.c.id)
        rows = [row._asdict() for row in self._db.execute(query)]
        still_open = {row["uuid"]: row for row in rows if row["closed_at"] is None}
        shown = {fault.uuid: fault for fault in self._page.faults if fault.uuid in self._cards}
        for uuid in sorted(shown.keys() | still_open.keys()):
            closed = (row["last_xid_at"] for row in rows if row["uuid"] == uuid and row["closed_at"] is not None)
            self._follow(shown.get(uuid, FeedFault(uuid, [])), still_open.get(uuid), max(closed, default=0))

    def _follow(self, fault: FeedFault, stored: dict[str, Any] | None, known_until: float) -> None:
        """The Xids up to `known_until` are those of earlier incidents."""
        fault = fault._replace(xids=[(code, at) for code, at in fault.xids if at > known_until * SECOND + 1])
        is_retired = self._node.state == freshness.RETIRED
        if not stored and (is_retired or not any(fault[1:])):
            return
        row = dict(stored) if stored else self._opened(fault)
        signs = list(dict.fromkeys([*json.loads(row["signs"]), *faults.signs(fault)]))
        last_xid_at = max([row["last_xid_at"], *(at / SECOND for _, at in fault.xids)])
        remedy = faults.remedy(fault, row["remedy"], _incident(row, "", "").vendor)
        row |= {"signs": json.dumps(signs), "remedy": remedy, "last_xid_at": last_xid_at}
        if last_xid_at > (stored or row)["last_xid_at"]:
            row["boot"] = self._page.boot
        # A card that only fails to answer may be slow.
        is_certain = signs != [faults.UNREADABLE]
        is_mended = self._is_mended(fault, row)
        if self._now >= row["noticed_at"] + (0.9 * self._interval if is_certain else self._site.down_after):
            self._tell(row, is_mended)
        if is_retired or (is_mended and (row["told"] or not is_certain)):
            row["closed_at"] = self._now
        if row != stored:
            self._db.execute(incidents.update().where(incidents.c.id == row["id"]).values(row))

    def _opened(self, fault: FeedFault) -> dict[str, Any]:
        card = Card.from_plain(self._cards[fault.uuid].card)
        times = [at / SECOND for _, at in fault.xids]
        row = {
            "node": self._node.id,
            "uuid": fault.uuid,
            "boot": self._page.boot,
            "signs": "[]",
            "remedy": "",
            "told": "",
        }
        row |= {"card": json.dumps([card.gpu, card.model, card.vendor]), "noticed_at": self._now, "closed_at": None}
        row |= {"since": min([self._page.until / SECOND, *times]), "last_xid_at": max(times, default=0)}
        return row | {"id": self._db.execute(incidents.insert().returning(incidents.c.id), row).scalar_one()}

    def _is_mended(self, fault: FeedFault, row: dict[str, Any]) -> bool:
        """An old driver does not say that a card was reset. So one that reads well is given `xid_window`."""
        if (card := self._cards.get(fault.uuid)) is None:
            return True  # it was retired
        has_rested = self._page.until / SECOND > row["last_xid_at"] + self._site.xid_window
        return card.is_present and not fault.is_faulty and (self._page.boot != row["boot"] or has_rested)

    def _tell(self, row: dict[str, Any], is_mended: bool) -> None:
        """The admins hear again only if the remedy grows, or once a job has been placed on the card."""
        db, site, now = self._db, self._site, self._now
        incident = _incident(row, self._node.cluster, self._node.name)
        own = policy_log.c.subject == row["id"], policy_log.c.action.in_((FAULT, FAULTY_CARD))
        known = [entry for _, _, entry in log.entries(db, policy_log.c.at >= row["noticed_at"], *own)]
        names = {(entry.jobid, entry.user) for entry in known}
        new = [entry for entry in self._jobs(incident, row, is_mended) if (entry.jobid, entry.user) not in names]
        told = {(entry.user, entry.action) for entry in known}
        for entry in new:
            log.add(db, site, entry, row["id"])
        # A broken card can swallow an array task by task.
        for user, action in sorted({(entry.user, entry.action) for entry in new} - told):
            theirs = [entry for entry in new if (entry.user, entry.action) == (user, action)]
            outbox.to_owner(
                db, site, now, user, incident_letters.to_owner(incident, theirs, site, self._node.simulated)
            )
        placed = [entry for entry in new if entry.action == FAULTY_CARD]
        if row["told"] != row["remedy"]:
            letter = incident_letters.to_admins(incident, [*known, *new], site, self._node.simulated)
            self._mail(letter)
            outbox.to_webhook(db, site, Entry(now, FAULT, cluster=incident.cluster), letter.subject)
            row["told"] = row["remedy"]
        elif placed and all(entry.action != FAULTY_CARD for entry in known):
            self._mail(incident_letters.still_in_use(incident, placed, site))

    def _mail(self, letter: Letter) -> None:
        """The demo must not write to the root of whoever tries it."""
        if not (self._node.simulated and self._site.smtp_server == SiteSettings().smtp_server):
            outbox.to_admins(self._db, self._site, self._now, letter)

    def _jobs(self, incident: Incident, row: dict[str, Any], is_mended: bool) -> Iterator[Entry]:
        since = round(incident.since * SECOND)
        earliest = since if row["last_xid_at"] else since - _ENDED_BY_IT_SECONDS * SECOND
        on_it = select(cards.c.id).where(cards.c.uuid == incident.uuid, cards.c.node == self._node.id)
        query = select(runs, holdings.c.since, holdings.c.until).join(holdings, holdings.c.run == runs.c.id)
        chosen = holdings.c.card.in_(on_it), holdings.c.until >= since - _ENDED_BY_IT_SECONDS * SECOND, runs.c.uid >= 0
        mended_at = 0 if self._page.boot != row["boot"] else (row["last_xid_at"] + self._site.xid_window) * SECOND
        seen = set()
        for run in self._db.execute(query.where(*chosen).order_by(holdings.c.since)):
            has_xid = any(uuid == incident.uuid for uuid, _ in json.loads(run.xids))
            is_later = run.since > since
            is_spared = is_mended and run.since > mended_at if is_later else run.until < earliest and not has_xid
            if is_spared or (run.jobid, run.user) in seen:
                continue
            seen.add((run.jobid, run.user))
            names = {name: getattr(run, name) for name in ("jobid", "user", "account", "partition")}
            about = {"node": incident.node, "gpu": incident.gpu, "uuid": incident.uuid, "scheduler": run.scheduler}
            yield Entry(
                self._now,
                FAULTY_CARD if is_later else FAULT,
                incident.describe(),
                cluster=incident.cluster,
                job=run.array_id or run.jobid,
                evidence=about | {"signs": incident.signs, "since": incident.since},
                **names,
            )
