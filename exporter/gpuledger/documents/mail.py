"""Sends each message once."""

import fcntl
import json
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import NamedTuple, TextIO

from gpuledger.common.errors import Problem
from gpuledger.documents.digest import Message
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings
from gpuledger.settings.yaml_file import read_bytes


class Outcome(NamedTuple):
    sent: int
    errors: list[str]
    sent_before: int


class SentLog:
    """A line for each message sent: the period, and who got it."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        file.seek(0)
        self._sent = [json.loads(line) for line in file if line.strip()]

    def has(self, period: Period, letter: Message) -> bool:
        return any(
            reader == letter.reader and period.share_of(since, until) > 0.5 for since, until, reader in self._sent
        )

    def add(self, period: Period, letter: Message) -> None:
        print(json.dumps([*period, letter.reader]), file=self._file, flush=True)


@contextmanager
def sent_log(path: Path) -> Iterator[SentLog]:
    """Locked, so that two runs at once cannot both send."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield SentLog(file)
    except (OSError, ValueError) as error:
        raise Problem(f"cannot keep the record of sent mail in {path}: {getattr(error, 'strerror', error)}") from error


def send_once(messages: Sequence[Message], week: Period, site: SiteSettings, sent_file: Path) -> Outcome:
    """One that cannot be sent is left for the next run."""
    with sent_log(sent_file) as log:
        due, errors = [message for message in messages if not log.has(week, message)], []
        for message in due:
            try:
                send(message, site)
                log.add(week, message)
            except Problem as problem:
                errors.append(str(problem))
    return Outcome(len(due) - len(errors), errors, len(messages) - len(due))


def send(letter: Message, site: SiteSettings) -> None:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = site.mail_from, letter.address, letter.subject
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=site.mail_from.rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(letter.text)
    host, _, port = site.smtp_server.rpartition(":")
    try:
        with smtplib.SMTP(host, int(port), timeout=60) as server:
            if site.smtp_tls:
                server.starttls(context=ssl.create_default_context())
            if site.smtp_user:
                server.login(site.smtp_user, read_bytes(site.smtp_password_file).decode().strip())
            server.send_message(message)
    except (OSError, OverflowError, UnicodeError) as error:
        raise Problem(f"cannot mail {letter.address} through {site.smtp_server}: {error}") from error
