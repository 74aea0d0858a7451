"""Hands one message to the site's mail server."""

import email.policy
import re
import smtplib
import ssl
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from gpuledger.common.errors import Problem
from gpuledger.documents.digest import Message
from gpuledger.settings.site import SiteSettings
from gpuledger.settings.yaml_file import read_bytes

_LONGEST_LINE, _LONGEST_REASON, _PATIENCE_SECONDS = 998, 300, 60
_POLICY = email.policy.SMTP.clone(max_line_length=74)
"""Two short of quoted-printable's limit, to leave room for escaping an F."""
_FAILURES = OSError, OverflowError, ValueError, Problem
_MBOX_SEPARATOR = re.compile("^From ", re.MULTILINE)


class NotSent(Problem):
    def __init__(self, letter: Message, site: SiteSettings, error: Exception, had_session: bool) -> None:
        code, reason = _reply(error)
        self.result = "failed" if not had_session else {4: "deferred", 5: "refused"}.get(code // 100, "failed")
        self.reason = "".join(filter(str.isprintable, " ".join(reason.split())))[:_LONGEST_REASON]
        self.had_session = had_session
        super().__init__(f"cannot mail {letter.address} through {site.smtp_server}: {self.reason}")


def _reply(error: Exception) -> tuple[int, str]:
    """The server's code, or else 0, and the reason."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        error = smtplib.SMTPResponseException(*next(iter(error.recipients.values())))
    if not isinstance(error, smtplib.SMTPResponseException):
        return 0, getattr(error, "strerror", None) or str(error)
    text = error.smtp_error
    return error.smtp_code, f"{error.smtp_code} {text if isinstance(text, str) else text.decode(errors='replace')}"


def compose(letter: Message, site: SiteSettings) -> EmailMessage:
    """Plain ASCII where it can be, so that a command reads whole in any mailbox. No line begins with "From "."""
    message, text = EmailMessage(_POLICY), letter.text
    message["From"], message["To"], message["Subject"] = site.mail_from, letter.address, letter.subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=site.mail_from.rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    if text.isascii() and all(len(line) <= _LONGEST_LINE for line in text.split("\n")):
        message.set_content(text, cte="7bit")
    if not message.get_payload() or _MBOX_SEPARATOR.search(text):
        message.set_content(text.encode(errors="replace").decode(), cte="quoted-printable")
        message.set_payload(_MBOX_SEPARATOR.sub("=46rom ", str(message.get_payload())))
    return message


def _log_in(server: smtplib.SMTP, site: SiteSettings) -> None:
    if not site.smtp_password_file:
        raise Problem("site.yml has smtp_user, but no smtp_password_file")
    password = read_bytes(site.smtp_password_file).strip()
    if not (password.isascii() and site.smtp_user.isascii()):
        raise Problem(f"smtp_user and the password in {site.smtp_password_file} must be ASCII")
    server.login(site.smtp_user, password.decode())


@contextmanager
def accepted(letter: Message, site: SiteSettings) -> Iterator[None]:
    """Entered as soon as the server has taken the letter. Nothing that it says or does after that is a failure."""
    with ExitStack() as stack:
        server = None
        try:
            server = stack.enter_context(_session(site))
            server.send_message(compose(letter, site), site.mail_from, [letter.address])
        except _FAILURES as error:
            raise NotSent(letter, site, error, had_session=server is not None) from error
        yield


def refusals(addresses: Iterable[str], site: SiteSettings) -> dict[str, str]:
    """The server's reason for each address that it would not take. No mail is sent."""
    try:
        with _session(site) as server:
            sender = server.mail(site.mail_from)
            replies = (
                {address: server.rcpt(address) for address in addresses}
                if sender[0] < 400
                else {site.mail_from: sender}
            )
    except _FAILURES as error:
        raise Problem(f"cannot mail through {site.smtp_server}: {_reply(error)[1]}") from error
    return {who: _reply(smtplib.SMTPResponseException(*reply))[1] for who, reply in replies.items() if reply[0] >= 400}


@contextmanager
def _session(site: SiteSettings) -> Iterator[smtplib.SMTP]:
    host, _, port = site.smtp_server.rpartition(":")
    server = smtplib.SMTP(host, int(port), timeout=_PATIENCE_SECONDS)
    try:
        if site.smtp_tls:
            server.starttls(context=ssl.create_default_context())
        if site.smtp_user:
            _log_in(server, site)
        server.ehlo_or_helo_if_needed()
        yield server
    finally:
        with suppress(OSError), closing(server):
            server.quit()
