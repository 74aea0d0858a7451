"""Polls every target, each on its own, so that one that hangs holds up no other."""

import asyncio
import logging
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gpuledger.common.errors import Problem
from gpuledger.hub import maintenance, nodes, targets
from gpuledger.hub.database import Database, DatabaseProblem, now
from gpuledger.hub.ingest import validation
from gpuledger.hub.ingest.pages import store_pulled
from gpuledger.hub.node_client import Body, Credentials, NodeClient
from gpuledger.hub.nodes import Poll
from gpuledger.hub.periodic import described
from gpuledger.hub.targets import Target
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

_Result = TypeVar("_Result")
_LOOK_AT_TARGETS_SECONDS = 2
_FIRST_POLLS_A_SECOND = 100
_POSTGRESQL_WRITERS = 4

log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self,
        database: Database,
        site: SiteSettings,
        targets_file: str | None,
        credentials: Credentials,
        interval: float,
    ) -> None:
        self._database, self._site, self._credentials, self._interval = database, site, credentials, interval
        self._file = targets_file
        self._name = f"{os.uname().nodename}:{os.path.abspath(targets_file) if targets_file else ''}"
        self._stamp = self._stamp_now()
        self._wanted = targets.read(targets_file) if targets_file else set()
        self._listed: set[Target] | None = None
        """As far as is known, the database has these as this hub's."""
        self._tasks: dict[Target, asyncio.Task[None]] | None = None
        self._writers = ThreadPoolExecutor(1 if database.is_sqlite else _POSTGRESQL_WRITERS, "writer")
        self.polls = Counter[str]()
        """By result: `stored`, `node_failed` or `database_failed`."""
        self.errors: dict[object, str] = {}
        """What is wrong now: by target, and under `targets`, `database` and `maintenance`."""

    @property
    def has_started(self) -> bool:
        return self._tasks is not None

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            await asyncio.gather(self._follow_targets(), self._maintain())
        finally:
            tasks = [self._cancel(target) for target in list(self._tasks or ())]
            await asyncio.gather(*tasks, return_exceptions=True)
            self._writers.shutdown(cancel_futures=True)

    async def _write(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        """In the order of asking, so that nodes that catch up take turns."""
        result = await asyncio.get_running_loop().run_in_executor(self._writers, call, *arguments)
        self._note("database", None)
        return result

    def _note(self, subject: object, error: Exception | None) -> str:
        """Only a change is logged. Returns the cause."""
        name = subject.address if isinstance(subject, Target) else subject
        cause = described(error)
        if cause != self.errors.pop(subject, ""):
            fault = None if isinstance(error, Problem) else error
            log.warning("%s: %s", name, cause or "works again", exc_info=fault)
        if cause:
            self.errors[subject] = cause
        return cause

    def _stamp_now(self) -> object:
        try:
            status = os.stat(self._file or os.devnull)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    async def _follow_targets(self) -> None:
        while True:
            if self._file and self._stamp != (stamp := self._stamp_now()):
                self._stamp = stamp
                try:
                    self._wanted = await asyncio.to_thread(targets.read, self._file, not self._wanted)
                    self._note("targets", None)
                except Problem as problem:
                    self._note("targets", Problem(f"{problem}; the hub keeps the list that it had"))
            if self._listed != self._wanted:
                try:
                    await self._adopt(self._wanted)
                except DatabaseProblem as problem:
                    self._note("database", problem)
            await asyncio.sleep(min(_LOOK_AT_TARGETS_SECONDS, self._interval))

    async def _adopt(self, wanted: set[Target]) -> None:
        self._listed = None
        for target in (self._tasks or {}).keys() - wanted:
            self._cancel(target)
        cursors = await self._write(nodes.set_targets, self._database, self._name, wanted, self._poll_interval)
        self._tasks = tasks = self._tasks or {}
        self._listed = wanted
        for number, target in enumerate(sorted(wanted - tasks.keys())):
            tasks[target] = asyncio.create_task(self._poll(target, cursors[target], number / _FIRST_POLLS_A_SECOND))

    def _cancel(self, target: Target) -> "asyncio.Task[None]":
        self.errors.pop(target, None)
        task = (self._tasks or {}).pop(target)
        task.cancel()
        return task

    @property
    def _poll_interval(self) -> int:
        return round(self._interval * SECOND)

    async def _poll(self, target: Target, cursor: str, delay: float) -> None:
        client, phase = NodeClient(target, self._credentials), zlib.crc32(target.address.encode()) / 1000
        try:
            await asyncio.sleep(delay)
            while True:
                cursor, more = await self._poll_once(client, target, cursor)
                # A cancellation is lost if it meets the end of a request.
                if (self._tasks or {}).get(target) is not asyncio.current_task():
                    return
                if not more:  # each at its own time in the interval
                    await asyncio.sleep(self._interval - (time.monotonic() + phase) % self._interval)
        finally:
            await client.close()

    async def _poll_once(self, client: NodeClient, target: Target, cursor: str) -> tuple[str, bool]:
        poll = Poll(self._name, target, now(), self._poll_interval, cursor=cursor)
        try:
            try:
                body = await client.fetch(cursor)
                result = await self._write(self._store, poll._replace(is_verified=client.is_verified), body)
            except DatabaseProblem:
                raise
            except nodes.NotListed:
                self._listed = None
                return cursor, False
            except Exception as error:  # whatever one node's page brings about, the others go on
                await self._write(nodes.note_failure, self._database, poll, self._note(target, error))
                self.polls["node_failed"] += 1
                return cursor, False
        except DatabaseProblem as problem:
            self._note("database", problem)
            self.polls["database_failed"] += 1
            return cursor, False
        self._note(target, None)
        self.polls["stored"] += 1
        return result

    def _store(self, poll: Poll, body: Body) -> tuple[str, bool]:
        page = validation.parsed(body.unpacked())
        if page.more and page.cursor == poll.cursor:
            raise Problem("its feed does not move on")
        return store_pulled(self._database, poll, page)

    async def _maintain(self) -> None:
        while True:
            await asyncio.sleep(maintenance.interval(self._interval))
            steps = maintenance.steps(self._database, self._site, now())
            try:
                while await self._write(next, steps, True) is None:
                    pass
                self._note("maintenance", None)
            except Exception as error:
                self._note("maintenance", error)
