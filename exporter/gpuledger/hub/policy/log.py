"""The record of every decision."""

import json
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, literal, select

from gpuledger.analysis.policy.decision import CLEAR, HOLD
from gpuledger.documents import policy_sentences
from gpuledger.history.policy_records import INTENDED, OBSERVED, Entry
from gpuledger.hub.policy import outbox
from gpuledger.hub.schema import policy_log
from gpuledger.settings.site import SiteSettings

_COLUMNS = [policy_log.c[name] for name in Entry._fields[:-1]]


def add(db: Connection, site: SiteSettings, entry: Entry, subject: int | None = None) -> int:
    row = entry._asdict() | {"evidence": json.dumps(entry.evidence), "subject": subject}
    _post(db, site, entry)
    return int(db.execute(policy_log.insert().returning(policy_log.c.id), row).scalar_one())


def settle(db: Connection, site: SiteSettings, number: int, entry: Entry) -> bool:
    """Gives an intent its result, unless another has."""
    own = policy_log.c.id == number, policy_log.c.result == INTENDED
    values = {"result": entry.result, "reason": entry.reason, "won": entry.won, "evidence": json.dumps(entry.evidence)}
    if is_first := bool(db.execute(policy_log.update().where(*own).values(values)).rowcount):
        _post(db, site, entry)
    return is_first


def _post(db: Connection, site: SiteSettings, entry: Entry) -> None:
    if entry.action not in (HOLD, CLEAR) and entry.result not in (INTENDED, OBSERVED):
        outbox.to_webhook(db, site, entry, policy_sentences.of_entry(entry))


def entries(
    db: Connection, *chosen: ColumnElement[bool], with_evidence: bool = True
) -> Iterator[tuple[int, int | None, Entry]]:
    """Each with its ID and its subject, the oldest first."""
    evidence = policy_log.c.evidence if with_evidence else literal("null")
    query = select(policy_log.c.id, policy_log.c.subject, *_COLUMNS, evidence).where(*chosen)
    for number, subject, *fields in db.execute(query.order_by(policy_log.c.at, policy_log.c.id)):
        entry = Entry._make(fields)
        yield number, subject, entry._replace(evidence=json.loads(fields[-1]))
