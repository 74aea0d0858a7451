"""Sends each message once."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuledger.documents import smtp
from gpuledger.documents.digest import Delivery, Digest, Message
from gpuledger.documents.sent_file import SentLog, sent_log
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings

_MOST_FAILED_SESSIONS = 3
"""In a row. Each may take a minute, or count towards locking the account."""


class Outcome(NamedTuple):
    sent: int
    errors: list[str]
    sent_before: int


class _Sender:
    """A letter that cannot be sent is left for the next run."""

    def __init__(self, log: SentLog, week: Period, site: SiteSettings) -> None:
        self._log, self._week, self._site = log, week, site
        self._sent = self._sent_before = self._failed_sessions = 0
        self._errors: list[str] = []

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._sent, self._errors, self._sent_before)

    def send(self, letter: Message, may_give_up: bool = False) -> Delivery:
        if self._log.has(self._week, letter):
            self._sent_before += 1
            return Delivery("sent before")
        if may_give_up and self._failed_sessions >= _MOST_FAILED_SESSIONS:
            reason = f"{self._site.smtp_server} had failed {_MOST_FAILED_SESSIONS} times in a row"
            self._errors.append(f"did not try to mail {letter.address}: {reason}")
            return Delivery("not tried", reason, needs_attention=True)
        try:
            with smtp.accepted(letter, self._site):
                self._log.add(self._week, letter)
        except smtp.NotSent as failure:
            self._failed_sessions = 0 if failure.had_session else self._failed_sessions + 1
            self._errors.append(str(failure))
            return Delivery(failure.result, f"{letter.address}: {failure.reason}", needs_attention=True)
        self._sent, self._failed_sessions = self._sent + 1, 0
        return Delivery("sent", letter.address)


def send_digest(digest: Digest, week: Period, site: SiteSettings, sent_file: Path, source: str) -> Outcome:
    with sent_log(sent_file, source) as log:
        sender = _Sender(log, week, site)
        deliveries = {user: sender.send(letter, may_give_up=True) for user, letter in digest.to_users.items()}
        for letter in digest.to_admins(deliveries):
            sender.send(letter)
    return sender.outcome


def send_once(
    messages: Sequence[Message], week: Period, site: SiteSettings, sent_file: Path, source: str | None = None
) -> Outcome:
    with sent_log(sent_file, source) as log:
        sender = _Sender(log, week, site)
        for letter in messages:
            sender.send(letter)
    return sender.outcome


def send(letter: Message, site: SiteSettings) -> None:
    with smtp.accepted(letter, site):
        pass
