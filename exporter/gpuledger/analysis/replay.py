"""Replays jobs on a pool of GPUs, as a discrete-event simulation. docs/whatif.md has its assumptions."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import simpy

from gpuledger.inputs.job_files import JobRun

TOKENS_PER_GPU = 1000
"""Whole numbers, so that shares of a GPU add up exactly."""
BACKFILL_DEPTH = 100


class Request(NamedTuple):
    submit: float
    duration: float
    tokens: int
    estimate: float
    """What the scheduler believes of the duration."""


class Policy(NamedTuple):
    backfill: bool = False
    end_idle_after: float | None = None
    drop_unused: bool = False

    def request(self, job: JobRun) -> Request:
        duration, gpus = job.duration, job.gpus
        if self.end_idle_after is not None and job.idle_tail is not None:
            duration -= max(0.0, min(job.idle_tail, duration) - self.end_idle_after)
        if self.drop_unused and job.gpus_used is not None:
            gpus = min(gpus, job.gpus_used)
        return Request(job.arrival, duration, round(gpus * TOKENS_PER_GPU), max(job.limit or 0, job.duration))


class Pool:
    def __init__(self, tokens: int, backfill: bool, opening: float) -> None:
        self.free = tokens
        self.starts: list[tuple[float, Request]] = []
        self._backfill = backfill
        self._world = simpy.Environment(opening)
        self._queue: deque[Request] = deque()
        self._expected_ends: list[tuple[float, int]] = []

    def run(self, running: Iterable[Request], arriving: Sequence[Request]) -> None:
        """`running` hold their tokens from the opening. `arriving` are in order, and none exceeds the pool."""
        for request in running:
            self._hold(request)
        self._world.process(self._arrivals(arriving))
        self._world.run()

    def _arrivals(self, arriving: Sequence[Request]) -> Generator[simpy.Event, None, None]:
        for request in arriving:
            if request.submit > self._world.now:
                yield self._world.timeout(request.submit - self._world.now)
            if not request.tokens:
                self._start(request)
                continue
            self._queue.append(request)
            if request.tokens <= self.free:
                self._schedule()

    def _start(self, request: Request) -> None:
        self.starts.append((self._world.now, request))
        self._hold(request)

    def _hold(self, request: Request) -> None:
        self.free -= request.tokens
        expected = self._world.now + request.estimate, request.tokens
        if self._backfill:
            insort(self._expected_ends, expected)
        self._world.timeout(request.duration, expected).callbacks.append(self._end)

    def _end(self, event: Any) -> None:
        self.free += event.value[1]
        if self._backfill:
            del self._expected_ends[bisect_left(self._expected_ends, event.value)]
        self._schedule()

    def _schedule(self) -> None:
        queue = self._queue
        while queue and queue[0].tokens <= self.free:
            self._start(queue.popleft())
        if self._backfill and len(queue) > 1 and self.free > 0:
            self._fill_in()

    def _fill_in(self) -> None:
        """Start what cannot delay the first job in the queue (EASY backfill)."""
        spare, reserved_for = self.free - self._queue[0].tokens, math.inf
        for end, tokens in self._expected_ends:
            if end > reserved_for:
                break
            spare += tokens
            reserved_for = end if spare >= 0 else math.inf
        time_left, started = reserved_for - self._world.now, 0
        for position, request in enumerate(list(islice(self._queue, 1, BACKFILL_DEPTH + 1)), 1):
            if request.tokens <= self.free and (request.estimate <= time_left or request.tokens <= spare):
                spare -= 0 if request.estimate <= time_left else request.tokens
                del self._queue[position - started]
                started += 1
                self._start(request)


def replay(jobs: Sequence[JobRun], gpus: int, policy: Policy, opening: float | None = None) -> dict[str, Any]:
    """A job that had started before `opening` goes first, for the time that it had left, and has no wait counted."""
    capacity, since = gpus * TOKENS_PER_GPU, min(job.arrival for job in jobs) if opening is None else opening
    running, arriving, saved, too_large = [], [], 0.0, 0
    for job in jobs:
        request = policy.request(job)
        if opening is not None and job.began < opening:
            left = job.began + request.duration - opening
            if left > 0 and request.tokens > capacity:
                too_large += 1
            elif left > 0:
                running.append(Request(-math.inf, left, request.tokens, job.began + request.estimate - opening))
        elif request.tokens > capacity:
            too_large += 1
        else:
            arriving.append(request)
            saved += round(job.gpus * TOKENS_PER_GPU) * job.duration - request.tokens * request.duration
    pool = Pool(capacity, policy.backfill, since)
    arriving.sort(key=lambda request: request.submit)
    pool.run([], running + arriving)
    runs = pool.starts
    length = max((start + request.duration for start, request in runs), default=since) - since
    held = sum(request.tokens * request.duration for _, request in runs)
    return {
        "gpus": gpus,
        "jobs": len(arriving),
        "too_large": too_large,
        **wait_figures([max(0.0, start - request.submit) for start, request in runs if request.submit > -math.inf]),
        "utilization": held / (capacity * length) if length else None,
        "gpu_hours": held / TOKENS_PER_GPU / 3600,
        "gpu_hours_saved": saved / TOKENS_PER_GPU / 3600,
    }


def wait_figures(waits: list[float]) -> dict[str, float | None]:
    waits.sort()
    ranks = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    return {
        "mean_wait_seconds": sum(waits) / len(waits) if waits else None,
        **{
            f"{name}_wait_seconds": waits[math.ceil(r * len(waits)) - 1] if waits else None for name, r in ranks.items()
        },
    }
