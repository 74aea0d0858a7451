"""Each caller's share of the hub. All of it runs in the event loop, so a request that waits holds no thread."""

import asyncio
import math
import time

from fastapi import HTTPException, status

TURNS = "gpuledger.turns"
"""The key of a list in a request's ASGI scope, which gets its Turn once the caller is known."""
MOST_AT_WORK, MOST_AT_WORK_FOR_ONE, MOST_OPEN_FOR_ONE = 8, 2, 16
"""The first stays far below the database's connections, so that the collector always gets one."""
_SECONDS_OF_WORK_A_SECOND, _QUERIES_SAVED_UP = 0.5, 4
_CALLERS_BEFORE_FORGETTING, _MOST_STRANGERS = 1000, 2


class Allowance:
    """It fills at a steady rate, up to a limit, and can be overdrawn."""

    def __init__(self, most: float, per_second: float, now: float) -> None:
        self._most, self._per_second, self._left, self._at = most, per_second, most, now

    def add(self, amount: float, now: float) -> None:
        self._left = min(self._most, self._left + (now - self._at) * self._per_second) + amount
        self._at = now

    def seconds_until(self, amount: float, now: float) -> float:
        self.add(0, now)
        return max(0.0, amount - self._left) / self._per_second

    def is_full(self, now: float) -> bool:
        return not self.seconds_until(self._most, now)


class _Share:
    def __init__(self, requests_per_minute: int, query_seconds: float, now: float) -> None:
        self.requests = Allowance(requests_per_minute, requests_per_minute / 60, now)
        self.work = Allowance(_QUERIES_SAVED_UP * query_seconds, _SECONDS_OF_WORK_A_SECOND, now)
        self.places, self.open = asyncio.Semaphore(MOST_AT_WORK_FOR_ONE), 0

    def is_unused(self, now: float) -> bool:
        return not self.open and self.requests.is_full(now) and self.work.is_full(now)


def _refusal(why: str, seconds: float) -> HTTPException:
    wait = math.ceil(seconds)
    return HTTPException(status.HTTP_429_TOO_MANY_REQUESTS, f"{why}: try again in {wait} s", {"Retry-After": str(wait)})


class Turn:
    """One request. It is at work until its answer is ready, and open until that has been sent."""

    def __init__(self, share: _Share, places: asyncio.Semaphore, is_timed: bool) -> None:
        self._share, self._places, self._is_timed = share, places, is_timed
        self._held: list[asyncio.Semaphore] = []
        self._began: float | None = None
        share.open += 1

    async def begin(self) -> None:
        """The caller's own places come first, so that one caller has few requests in the line that all share."""
        await self._take(self._share.places)
        if self._is_timed and (wait := self._share.work.seconds_until(0, time.monotonic())):
            raise _refusal("your last questions took long to answer", wait)
        await self._take(self._places)
        self._began = time.monotonic()

    async def _take(self, places: asyncio.Semaphore) -> None:
        await places.acquire()
        self._held.append(places)

    def end_work(self) -> None:
        if self._began is not None and self._is_timed:
            self._share.work.add(self._began - (now := time.monotonic()), now)
        self._began = None
        while self._held:
            self._held.pop().release()

    def close(self) -> None:
        self.end_work()
        self._share.open -= 1


class Limits:
    def __init__(self, requests_per_minute: int, query_seconds: float) -> None:
        self._requests_per_minute, self._query_seconds = requests_per_minute, query_seconds
        self._shares: dict[str, _Share] = {}
        self._places = asyncio.Semaphore(MOST_AT_WORK)
        self.strangers = asyncio.Semaphore(_MOST_STRANGERS)
        """For running unmunge, before the caller is known."""

    def admit(self, user: str, is_timed: bool) -> Turn:
        """Admins are not timed, since a year's report or a bill of a large site takes what it takes."""
        now = time.monotonic()
        if user not in self._shares:
            if len(self._shares) >= _CALLERS_BEFORE_FORGETTING:
                self._shares = {name: share for name, share in self._shares.items() if not share.is_unused(now)}
            self._shares[user] = _Share(self._requests_per_minute, self._query_seconds, now)
        share = self._shares[user]
        if wait := share.requests.seconds_until(1, now):
            raise _refusal(f"you have sent over {self._requests_per_minute:,} requests a minute", wait)
        share.requests.add(-1, now)
        if share.open >= MOST_OPEN_FOR_ONE:
            raise _refusal(f"you have {MOST_OPEN_FOR_ONE} requests open", 1)
        return Turn(share, self._places, is_timed)
