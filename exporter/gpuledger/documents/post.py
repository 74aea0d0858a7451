"""Sends each letter once."""

import fcntl
import json
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import TextIO

from gpuledger.documents.digest import Letter
from gpuledger.errors import Problem
from gpuledger.settings_file import read_bytes
from gpuledger.site_settings import SiteSettings
from gpuledger.times import Period


class Record:
    """A line for each letter sent: the period, and who got it."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        file.seek(0)
        self._sent = [json.loads(line) for line in file if line.strip()]

    def has(self, period: Period, letter: Letter) -> bool:
        return any(
            reader == letter.reader and period.share_of(since, until) > 0.5 for since, until, reader in self._sent
        )

    def add(self, period: Period, letter: Letter) -> None:
        print(json.dumps([*period, letter.reader]), file=self._file, flush=True)


@contextmanager
def record(path: Path) -> Iterator[Record]:
    """Locked, so that two runs at once cannot both send."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield Record(file)
    except (OSError, ValueError) as error:
        raise Problem(f"cannot keep the record of sent mail in {path}: {getattr(error, 'strerror', error)}") from error


def send(letter: Letter, site: SiteSettings) -> None:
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
