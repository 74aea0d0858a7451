"""Guessing, dripping and idle clients. The server runs in this process, so that a test can hold up a password check."""

import select
import socket
import threading
import time
from contextlib import ExitStack, suppress

import bcrypt
import pytest
from gpuledger.outputs import web
from gpuledger.outputs.routes import Reply
from gpuledger.outputs.web import MAX_CONNECTIONS
from gpuledger.outputs.web_auth import WebAuth

from tests.support.waiting import until
from tests.support.web import HASH, TLS, ask, connect, launch, reply, request

ELSEWHERE = "127.0.0.2"


class Server:
    def __init__(self, path, answer=lambda path, accept: Reply(200, b"")):
        listener = web.listen("127.0.0.1", 0)
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self._http = web.HttpServer(listener, answer, WebAuth(path))
        self._http.start()

    def queued(self):
        with self._http.pool._changed:
            return sum(map(len, self._http.pool._queues.values()))


class Checks:
    """Notes each password that is hashed, and holds the check up while `may_end` is clear."""

    def __init__(self, monkeypatch):
        self.passwords, self.may_end, self._checkpw = [], threading.Event(), bcrypt.checkpw
        self.may_end.set()
        monkeypatch.setattr(bcrypt, "checkpw", self._check)

    def _check(self, password, hashed):
        self.passwords.append(password.decode())
        self.may_end.wait(60)
        return self._checkpw(password, hashed)


@pytest.fixture
def checks(monkeypatch):
    checks = Checks(monkeypatch)
    yield checks
    checks.may_end.set()


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.mark.parametrize("hang_up", [True, False])
@pytest.mark.parametrize("tls", [False, True])
def test_a_known_scraper_is_served_before_a_single_guess_is_checked(tls, hang_up, configure, checks, keep, tmp_path):
    server = Server(configure(basic_auth_users={"prom": HASH}, **({"tls_server_config": TLS} if tls else {})))
    place = server.address, tls and tmp_path
    assert ask(keep(connect(*place))) == 200
    checks.may_end.clear()
    for number in range(300):
        guesser = keep(connect(*place))
        guesser.sendall(request(f"guess {number}"))
        until(lambda: len(checks.passwords) == 2)
        if hang_up:
            guesser.close()
    assert ask(keep(connect(*place))) == 200
    assert checks.passwords == ["secret", "guess 0"]


def test_guesses_whose_senders_have_gone_are_not_checked(configure, checks, keep):
    server = Server(configure(basic_auth_users={"prom": HASH}))
    checks.may_end.clear()
    for number in range(30):
        with connect(server.address) as guesser:
            guesser.sendall(request("guess"))
        until(lambda number=number: checks.passwords and server.queued() == number)
    checks.may_end.set()
    until(lambda: not server.queued())
    assert ask(keep(connect(server.address))) == 200
    assert checks.passwords == ["guess", "secret"]


@pytest.mark.parametrize("source", ["127.0.0.1", ELSEWHERE])
def test_a_new_scraper_does_not_wait_out_the_guesses_and_all_get_an_answer(source, configure, checks, keep):
    server = Server(configure(basic_auth_users={"prom": HASH}))
    checks.may_end.clear()
    guessers = [keep(connect(server.address)) for _ in range(40)]
    for guesser in guessers:
        guesser.sendall(request("guess"))
    until(lambda: server.queued() == 39)
    scraper = keep(connect(server.address, source=source))
    scraper.sendall(request())
    until(lambda: server.queued() == 40)
    checks.may_end.set()
    assert [reply(client) for client in (scraper, *guessers)] == [200] + 40 * [401]
    assert checks.passwords.index("secret") <= 2


def test_a_flood_displaces_neither_a_request_being_answered_nor_another_hosts_connection(configure, keep):
    asked, may_answer = threading.Event(), threading.Event()
    server = Server(configure(), lambda path, accept: asked.set() or (may_answer.wait(60) and Reply(200, b"")))
    scraper, neighbour = keep(connect(server.address)), keep(connect(server.address, source=ELSEWHERE))
    scraper.sendall(request())
    assert asked.wait(60)
    flood = [keep(connect(server.address)) for _ in range(3 * MAX_CONNECTIONS)]
    assert reply(flood[2 * MAX_CONNECTIONS]) is None
    may_answer.set()
    assert (reply(scraper), ask(neighbour)) == (200, 200)


def test_clients_that_stay_after_their_answer_leave_room(configure, keep):
    server = Server(configure())
    assert {ask(keep(connect(server.address))) for _ in range(3 * MAX_CONNECTIONS)} == {200}


def is_closed_while_dripping(connection, data):
    """The pauses are far below every limit, so only a deadline for the whole can end it."""
    with suppress(ConnectionError):
        for byte in data:
            connection.send(bytes([byte]))
            if select.select([connection], [], [], 0.02)[0]:
                return connection.recv(1) in (b"", b"\x15", b"\x17")  # under TLS, an alert may come first
        return False
    return True


@pytest.mark.parametrize("what", ["first request", "later request", "handshake", "TLS record"])
def test_what_drips_is_closed(what, configure, keep, monkeypatch, tmp_path):
    is_tls = what in ("handshake", "TLS record")
    server = Server(configure(**({"tls_server_config": TLS} if is_tls else {})))
    is_later = what in ("later request", "TLS record")
    if is_later:
        connection = keep(connect(server.address, is_tls and tmp_path))
        assert ask(connection) == 200
    monkeypatch.setattr(web, "REQUEST_SECONDS", 0.5)
    if not is_later:
        connection = keep(connect(server.address))
    elif is_tls:
        connection = keep(socket.socket(fileno=connection.detach()))
    start = {"handshake": b"\x16\x03\x01\x20\x00", "TLS record": b"\x17\x03\x03\x20\x00"}.get(what, b"GET /")
    assert is_closed_while_dripping(connection, start + 2000 * b"x")


def test_a_pause_between_requests_does_not_count_toward_the_next(configure, keep, monkeypatch):
    server = Server(configure())
    scraper = keep(connect(server.address))
    assert ask(scraper) == 200
    with monkeypatch.context() as patch:
        patch.setattr(web, "REQUEST_SECONDS", 0.2)
        assert ask(scraper) == 200
        assert reply(keep(connect(server.address))) is None
        assert ask(scraper) == 200


def test_a_reply_that_is_not_read_is_given_up(configure, keep, monkeypatch):
    monkeypatch.setattr(web, "REPLY_SECONDS", 0.3)
    reader = keep(connect(Server(configure(), lambda path, accept: Reply(200, bytes(1 << 26))).address))
    reader.sendall(request())
    received = 0
    while chunk := reader.recv(1 << 16):
        received += len(chunk)
        time.sleep(0.005)
        assert received < 1 << 26


def test_the_daemon_serves_a_known_scraper_among_costly_guesses(configure, prepare, keep):
    """Each of these guesses takes seconds to check, so a scraper that waited for them would time out."""
    costly = HASH.replace("$04$", "$16$")
    daemon = launch(prepare, configure(basic_auth_users={"prom": HASH, "admin": costly}))
    assert ask(keep(connect(daemon.address))) == 200
    for number in range(300):
        with connect(daemon.address) as guesser:
            guesser.sendall(request(f"guess {number}", "admin"))
    assert ask(keep(connect(daemon.address)), path="/metrics") == 200
