"""Folded stacks, from py-spy or perf, as each process's caller-callee pairs and their weights."""

import math
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from gpuledger.common.errors import Problem

ROOT, SELF = "<root>", "<self>"
"""The caller of each stack's first frame, and the callee of its last."""
MAX_FILE_BYTES, MAX_LINE_BYTES = 256 << 20, 4 << 20
MAX_PROCESSES = 200_000
MAX_CALLS = 20_000
"""A process's rarer calls are dropped."""
_MAX_CALLS_IN_ALL = 200_000
"""Distinct ones, in all processes together."""
_BINS = 61
_SHORTEST_PERIOD, _LONGEST_PERIOD = 1e5, 1e8
"""perf weighs a sample by its period, in nanoseconds or cycles."""
Call = tuple[str, str]
Pairs = frozenset[Call]
_PROCESS = re.compile(r'process (\d+):".*?"(?:;|$)')
_WEIGHT = re.compile(r"\d+([.,]\d+)?([eE][+-]?\d+)?")
_VARYING = re.compile(r":\d+(?=\)$)|\+0x[0-9a-f]+$|(?<=^thread) \((?:0x)?[0-9A-Fa-f]+\)")
"""Line numbers, offsets and thread ids differ between processes that do the same."""


class Profile(NamedTuple):
    calls: dict[Call, float]
    """The weight of the stacks that hold each call."""
    total: float
    bins: list[float]
    """The weight of whole stacks, by their checksum."""
    is_cut: bool

    def pairs(self, min_share: float = 0) -> Pairs:
        least = min_share * self.total
        return frozenset(call for call, weight in self.calls.items() if weight >= least and call[1] != SELF)


class Recording(NamedTuple):
    processes: dict[str, Profile]
    sample_weight: float
    """1 where the weights count samples. Where they are times, an estimate."""


class _Tally:
    """One process's weights."""

    def __init__(self) -> None:
        self.calls: dict[Call, float] = {}
        self.bins, self.is_cut = [0.0] * _BINS, False

    def keep(self, calls: Iterable[Call]) -> None:
        kept = {call: self.calls[call] for call in calls}
        self.calls, self.is_cut = kept, self.is_cut or len(kept) < len(self.calls)

    def profile(self) -> Profile:
        return Profile(self.calls, sum(self.bins), self.bins, self.is_cut)


class _Tallies:
    """All processes share their calls, so that each is in memory once, and rare ones cannot fill it."""

    def __init__(self) -> None:
        self.all: list[_Tally] = []
        self._known: dict[Call, Call] = {}

    def new(self) -> _Tally:
        self.all.append(_Tally())
        return self.all[-1]

    def add(self, tally: _Tally, stack: str, weight: float) -> None:
        calls, known = tally.calls, self._known
        frames = list(filter(None, map(_function, stack.split(";"))))
        for call in dict.fromkeys(pairwise((ROOT, *frames, SELF))):  # once, also in a recursion
            if earlier := calls.get(call):
                calls[call] = earlier + weight
            else:
                calls[known.setdefault(call, call)] = weight
        tally.bins[zlib.crc32(";".join(frames).encode()) % _BINS] += weight
        if len(known) > _MAX_CALLS_IN_ALL:
            self._drop_rare_calls()

    def _drop_rare_calls(self) -> None:
        """From every process alike, so that it makes no difference between them."""
        weights: dict[Call, float] = dict.fromkeys(self._known, 0)
        for tally in self.all:
            for call, weight in tally.calls.items():
                weights[call] += weight
        self._known = {call: call for call in _heaviest(weights, _MAX_CALLS_IN_ALL // 4) if weights[call]}
        for tally in self.all:
            tally.keep(filter(self._known.__contains__, tally.calls))


def _heaviest(weights: dict[Call, float], count: int) -> list[Call]:
    return sorted(weights, key=weights.__getitem__, reverse=True)[:count]


@lru_cache(maxsize=1 << 16)
def _function(frame: str) -> str:
    return _VARYING.sub("", frame.strip())


def read(paths: Sequence[str], min_share: float = 0) -> dict[str, Pairs]:
    return pair_sets(read_recording(paths).processes, min_share)


def pair_sets(processes: dict[str, Profile], min_share: float) -> dict[str, Pairs]:
    known: dict[Pairs, Pairs] = {}
    return {name: known.setdefault(pairs := each.pairs(min_share), pairs) for name, each in processes.items()}


def read_recording(paths: Sequence[str]) -> Recording:
    """By the file's name, or by its path where names repeat. A folder stands for the files in it."""
    processes, tallies, weights = dict[str, _Tally](), _Tallies(), Counter[float]()
    try:
        files = list(dict.fromkeys(os.path.normpath(file) for path in paths for file in _files_at(path)))
        repeated = len(set(map(os.path.basename, files))) < len(files)
        for file in files:
            by_pid: dict[str, _Tally] = defaultdict(tallies.new)
            for pid, stack, weight in _stacks(file):
                tallies.add(by_pid[pid], stack, weight)
                if len(tallies.all) > MAX_PROCESSES:
                    raise Problem(f"{file} is past the limit of {MAX_PROCESSES:,} processes in all")
                weights[weight if weight < 100 and weight.is_integer() else _rounded(weight)] += 1
            if not by_pid:
                raise Problem(f"{file} has no samples; for a process that waits, give py-spy --idle")
            for pid, tally in by_pid.items():
                name = (file if repeated else os.path.basename(file)) + (f":{pid}" if len(by_pid) > 1 else "")
                processes[name] = tally
                if len(tally.calls) > MAX_CALLS:
                    tally.keep(_heaviest(tally.calls, MAX_CALLS))
    except OSError as error:
        raise Problem(f"cannot read {error.filename}: {error.strerror}") from error
    if not processes:
        raise Problem(f"there is no file in {', '.join(paths)}")
    return Recording({name: tally.profile() for name, tally in processes.items()}, _sample_weight(weights))


def _rounded(weight: float) -> float:
    """So that there are few distinct weights to count."""
    return float(f"{weight:.3g}")


def _sample_weight(lines_by_weight: Counter[float]) -> float:
    """Many stacks are seen only once, so the lower quartile of the lines' weights is about one sample's."""
    left = lines_by_weight.total() / 4
    for weight in sorted(lines_by_weight):
        if (left := left - lines_by_weight[weight]) <= 0:
            break
    are_counts = weight < _SHORTEST_PERIOD and all(each.is_integer() for each in lines_by_weight)
    return 1.0 if are_counts else min(weight, _LONGEST_PERIOD)


def _files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(entry.path for entry in os.scandir(path) if entry.is_file() and not entry.name.startswith("."))


def _lines(path: str) -> Iterator[tuple[int, str]]:
    too_large = Problem(f"{path} is past the limit of {MAX_FILE_BYTES >> 20} MiB")
    if os.path.getsize(path) > MAX_FILE_BYTES:
        raise too_large
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        size = 0  # a pipe has none to ask for
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), ""), 1):
            if "\0" in line:
                raise Problem(f"{path} is not UTF-8 text: it must hold folded stacks")
            if len(line) > MAX_LINE_BYTES:
                raise Problem(f"{path}: line {number} is past the limit of {MAX_LINE_BYTES >> 20} MiB for one stack")
            if (size := size + len(line)) > MAX_FILE_BYTES:
                raise too_large
            yield number, line.strip()


def _stacks(path: str) -> Iterator[tuple[str, str, float]]:
    """With each its process, since `py-spy record --subprocesses` puts several into one file, and its weight."""
    for number, line in _lines(path):
        if not line or line.startswith("#") or line.isdecimal():  # py-spy writes samples with no frame so
            continue
        stack, _, count = line.replace("\t", " ").rpartition(" ")
        weight = float(count.replace(",", ".")) if stack and _WEIGHT.fullmatch(count) else math.inf
        if weight > 1e18 or 0 < weight < 1e-18:
            raise Problem(f"{path}: line {number} is not frames joined by `;`, a space and a count: {line!r:.80}")
        pid, start = "", 0
        while process := _PROCESS.match(stack, start):
            pid, start = process[1], process.end()
        if weight:
            yield pid, stack[start:], weight
