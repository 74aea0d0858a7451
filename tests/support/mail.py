"""An SMTP server and a webhook receiver on loopback."""

import asyncio
import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller

from tests.support.waiting import free_port


def _reply_or_hang_up(server, reply):
    if reply is None:
        server.transport.abort()
    return reply or "421 Never seen"


class Mailbox:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.received, self.refused, self.pause = [], set(), 0
        self.replies, self.farewell = {}, "221 Bye"
        """The reply to each recipient that is not taken, or None to hang up; and the reply to QUIT, likewise."""

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.replies:
            return _reply_or_hang_up(server, self.replies[address])
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        return _reply_or_hang_up(server, self.farewell)

    async def handle_DATA(self, server, session, envelope):
        await asyncio.sleep(self.pause)
        if self.refused.intersection(envelope.rcpt_tos):
            return "550 No such user"
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received += [(recipient, message) for recipient in envelope.rcpt_tos]
        return "250 OK"

    def of(self, recipient):
        """Each message's text, by its subject."""
        return {m["Subject"]: m.get_body(("plain",)).get_content() for to, m in self.received if to == recipient}


@contextmanager
def smtp_server():
    mailbox = Mailbox()
    host, port = mailbox.address.split(":")
    server = Controller(mailbox, hostname=host, port=int(port), server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@contextmanager
def webhook():
    """Yields its URL, and the list that the alerts arrive in."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", alerts
        server.shutdown()
