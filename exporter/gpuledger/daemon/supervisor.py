"""The parent process. It forks and replaces three children, and does nothing that can block.

`books` keeps the ledger and faces the network. It asks for a new `devices` or `jobs` worker over
the control socket, and gets the connection to it in reply.
"""

import gc
import logging
import mmap
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from gpuledger.common import linux
from gpuledger.common.errors import Problem
from gpuledger.daemon import books_process, workers
from gpuledger.daemon.batcher import FlushSignal
from gpuledger.daemon.settings import Settings
from gpuledger.devices.collector import MAX_CARDS
from gpuledger.ledger import state_dir

MAX_STUCK = 2
"""Workers of one kind that were killed and have not died. With more, one that still works is kept."""
_EXIT_PATIENCE_SECONDS = 3.0
_STALL_SECONDS = 35
"""Twice the longest that one cycle can wait for its workers, with its batch."""
_PROBLEM = 78
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

log = logging.getLogger(__name__)


class _Child(NamedTuple):
    role: str
    driver_lock: int | None = None


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, state_lock: int) -> None:
        self._settings = settings
        self._listener = listener
        self._state_lock = state_lock
        self._in_driver = mmap.mmap(-1, MAX_CARDS)
        self._heartbeat = mmap.mmap(-1, 8)
        self._flush = FlushSignal()
        self._children: dict[int, _Child] = {}
        self._current: dict[str, int] = {}
        self._control: socket.socket | None = None
        self._signals, self._signal_writer = socket.socketpair()
        self._books_due = 0.0
        self._failed = False

    def run(self) -> int:
        """Returns the exit status."""
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in (*_STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        gc.freeze()  # or the children's collections would copy the pages that they share
        try:
            while self._reap():
                if "books" not in self._current and time.monotonic() >= self._books_due:
                    self._start_books()
                patience = self._end_stalled_books()
                waiting = [self._signals, *filter(None, [self._control])]
                ready = select.select(waiting, [], [], patience)[0]
                if self._signals in ready and _STOP_SIGNALS.intersection(self._signals.recv(256)):
                    return 0
                if self._control in ready and self._reap():
                    self._serve_request()
            return 1
        finally:
            self._stop()

    def _start_books(self) -> None:
        self._books_due = time.monotonic() + 1
        struct.pack_into("d", self._heartbeat, 0, time.monotonic() + books_process.LONGEST_WORK_SECONDS)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._fork(
                _Child("books"),
                lambda: books_process.run(
                    self._settings, self._listener, theirs, self._in_driver, self._heartbeat, self._flush
                ),
            )

    def _end_stalled_books(self) -> float:
        """Returns the seconds until it should be called again."""
        if "books" not in self._current:
            return 0.2
        beat: float = struct.unpack("d", self._heartbeat)[0]
        if (left := beat + _STALL_SECONDS - time.monotonic()) > 0:
            return min(left, _STALL_SECONDS)
        os.kill(self._current["books"], signal.SIGKILL)  # replaced only once dead: there is one writer
        return _STALL_SECONDS

    def _serve_request(self) -> None:
        if self._control is None:
            return
        try:
            verb, _, role = self._control.recv(64).decode(errors="replace").partition(" ")
            if role not in workers.ROLES:
                raise ConnectionResetError
            if verb == "stop":
                self._kill(role)
            elif connection := self._start_worker(role):
                with connection:
                    socket.send_fds(self._control, [b"started"], [connection.fileno()])
            else:
                self._control.send(b"refused")
        except OSError:
            self._control.close()  # which ends the books, if they have not ended yet
            self._control = None

    def _start_worker(self, role: str) -> socket.socket | None:
        # A worker that still lives reads the healthy cards, so it is given up only if there is room.
        if sum(child.role == role for child in self._children.values()) > MAX_STUCK + (role not in self._current):
            return None
        self._kill(role)
        lock = state_dir.take_driver(self._settings.state_dir) if role == "devices" else None
        if role == "devices" and lock is None:
            return None
        ours, theirs = socket.socketpair()

        def work() -> None:
            ours.close()
            self._listener.close()
            os.close(self._state_lock)
            workers.run(role, theirs, self._settings, self._in_driver, self._flush)

        with theirs:
            self._fork(_Child(role, lock), work)
        return ours

    def _fork(self, child: _Child, work: Callable[[], None]) -> None:
        parent = os.getpid()
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            self._children[pid], self._current[child.role] = child, pid
            return
        status = 0
        try:
            self._leave_parent(child.role)
            if os.getppid() == parent:
                work()
        except ConnectionError:
            pass  # the other end has gone
        except Problem as problem:
            log.error("%s", problem)
            status = _PROBLEM
        except BaseException:
            log.exception("the %s process failed", child.role)
            status = 1
        finally:
            os._exit(status)

    def _leave_parent(self, role: str) -> None:
        linux.become_child(f"gpul-{role}")
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
        if role != "books":  # which waits for SIGTERM between intervals
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        for connection in filter(None, (self._signals, self._signal_writer, self._control)):
            connection.close()
        for sibling in self._children.values():
            if sibling.driver_lock is not None:
                os.close(sibling.driver_lock)

    def _kill(self, role: str) -> None:
        if role in self._current:
            os.kill(self._current.pop(role), signal.SIGKILL)

    def _reap(self) -> bool:
        """False once the books have met a problem that starting them again cannot mend."""
        for pid, child in list(self._children.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            del self._children[pid]
            if child.driver_lock is not None:
                os.close(child.driver_lock)  # only now are all of its device files closed
            if self._current.get(child.role) != pid:
                continue
            del self._current[child.role]
            code = os.waitstatus_to_exitcode(status)
            if code == _PROBLEM:
                self._failed = True
            elif code:
                log.warning("the %s process ended (%s) and will be replaced", child.role, _describe(code))
            if child.role == "books" and self._control:
                self._control.close()
                self._control = None
        return not self._failed

    def _stop(self) -> None:
        if self._control:
            self._control.close()
        if books := self._current.pop("books", None):
            os.kill(books, signal.SIGTERM)
        for role in workers.ROLES:
            self._kill(role)
        deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
        while self._children and time.monotonic() < deadline:
            time.sleep(0.01)
            self._reap()


def _describe(code: int) -> str:
    return str(signal.strsignal(-code)) if code < 0 else f"status {code}"
