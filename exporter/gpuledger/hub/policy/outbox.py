"""Messages that are stored with what they tell of, and sent afterwards. A crash may repeat one, and loses none."""

import json
import logging
import re
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

import requests
from sqlalchemy import Connection, Row, select

from gpuledger.common.errors import Problem
from gpuledger.documents import mail, smtp
from gpuledger.documents.digest import Message
from gpuledger.documents.policy_letters import Letter
from gpuledger.history.client import root_cause
from gpuledger.history.policy_records import Entry
from gpuledger.hub.database import Database
from gpuledger.hub.schema import outbox
from gpuledger.settings.addresses import distinct
from gpuledger.settings.site import SiteSettings

_KEPT_SECONDS, _WEBHOOK_SECONDS = 3 * 86400, 10
_MOST_IN_A_ROUND, _NEVER_TAKEN = 200, (400, 413, 422)
_POSTED = ("action", "result", "job", "user", "cluster", "rule", "reason")
_MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\N{ZERO WIDTH SPACE}", "]": "]\N{ZERO WIDTH SPACE}"}
"""So that a name makes no link in a chat, and calls nobody."""

log = logging.getLogger(__name__)


def to_owner(db: Connection, site: SiteSettings, now: float, user: str, letter: Letter) -> None:
    if address := site.address_of(user):
        db.execute(outbox.insert(), letter._asdict() | {"at": now, "address": address, "user": user})


def to_admins(db: Connection, site: SiteSettings, now: float, letter: Letter, user: str = "") -> None:
    for address in distinct(site.admin_addresses):
        db.execute(outbox.insert(), letter._asdict() | {"at": now, "address": address, "user": user})


def to_webhook(db: Connection, site: SiteSettings, entry: Entry, text: str) -> None:
    if site.policy.webhook:
        sent = {name: getattr(entry, name) for name in _POSTED}
        sent["at"] = datetime.fromtimestamp(entry.at, timezone.utc).isoformat(timespec="seconds")
        sent["text"] = re.sub("[&<>@\\]]", lambda found: _MARKUP[found[0]], text)
        row = {"at": entry.at, "address": "", "subject": "", "text": json.dumps(sent), "user": entry.user}
        db.execute(outbox.insert(), row)


class Postman:
    """It leaves a server that fails, and an address that is refused, alone for a while."""

    def __init__(self, site: SiteSettings, clock: Callable[[], float], interval: float) -> None:
        self._site, self._clock, self._interval = site, clock, interval
        self._failures: dict[str, tuple[float, str]] = {}
        """By an address, the mail server or the webhook: until when it rests, and why."""

    @property
    def trouble(self) -> str:
        """With a server. One user's address is no fault of the hub's."""
        return self._resting(self._site.smtp_server) or self._resting(self._site.policy.webhook)

    def _resting(self, name: str) -> str:
        until, cause = self._failures.get(name, (0, ""))
        return cause if self._clock() < until else ""

    def _rest(self, name: str, rounds: int, cause: str) -> str:
        self._failures[name] = self._clock() + rounds * self._interval, cause
        return cause

    def send(self, address: str, letter: Letter) -> str:
        """Returns why the mail server has not accepted it, or nothing."""
        if cause := self._resting(self._site.smtp_server) or self._resting(address):
            return cause
        try:
            mail.send(Message("", address, *letter), self._site)
        except smtp.NotSent as failure:
            if failure.had_session:
                if address not in self._failures:
                    log.warning("%s", failure)
                return self._rest(address, 10 if failure.result == "refused" else 2, str(failure))
            return self._rest(self._site.smtp_server, 1, f"the mail server cannot be used: {failure.reason}")
        self._failures.pop(address, None)
        return ""

    def _post(self, body: str) -> str:
        url, headers = self._site.policy.webhook, {"Content-Type": "application/json"}
        if (cause := self._resting(url)) or not url:
            return cause
        try:
            with requests.post(url, body, headers=headers, timeout=_WEBHOOK_SECONDS, allow_redirects=False) as reply:
                cause = "" if reply.status_code < 300 else f"HTTP {reply.status_code}"
            if reply.status_code in _NEVER_TAKEN:  # it must not hold up the later ones
                log.warning("the webhook has refused a message: %s", cause)
                return ""
        except (OSError, ValueError) as error:
            cause = root_cause(error)  # and not the URL, which is a secret
        return cause and self._rest(url, 2, f"the webhook fails: {cause:.200}")

    def empty(self, database: Database) -> None:
        with database.reading() as db:
            waiting = db.execute(select(outbox).order_by(outbox.c.id)).all()
        sent = 0
        for row in waiting:
            if sent < _MOST_IN_A_ROUND and self._is_dealt_with(row):
                sent += 1
                with database.writing(()) as db:
                    db.execute(outbox.delete().where(outbox.c.id == row.id))
        if self.trouble:
            raise Problem(self.trouble)

    def _is_dealt_with(self, row: Row[Any]) -> bool:
        cause = self.send(row.address, Letter(row.subject, row.text)) if row.address else self._post(row.text)
        if (is_old := self._clock() > row.at + _KEPT_SECONDS) and cause:
            log.warning("gave up a message after three days: %s", cause)
        return not cause or is_old
