"""Folded stacks, from py-spy or perf, as each process's caller-callee pairs."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from gpuledger.common.errors import Problem

ROOT = "<root>"
MAX_FILE_BYTES = 256 << 20
Pairs = frozenset[tuple[str, str]]
_PROCESS = re.compile(r'process (\d+):".*?"(?:;|$)')
_VARYING = re.compile(r":\d+(?=\)$)|\+0x[0-9a-f]+$|(?<=^thread) \((?:0x)?[0-9A-Fa-f]+\)")
"""Line numbers, offsets and thread ids differ between processes that do the same."""


@lru_cache(maxsize=1 << 16)
def _pairs(stack: str) -> list[tuple[str, str]]:
    return list(pairwise([ROOT, *(_VARYING.sub("", frame.strip()) for frame in stack.split(";") if frame.strip())]))


def read(paths: Sequence[str], min_share: float = 0) -> dict[str, Pairs]:
    """By the file's name, or by its path where names repeat. A folder stands for the files in it."""
    try:
        files = list(dict.fromkeys(file for path in paths for file in _files_at(path)))
        repeated = len(set(map(os.path.basename, files))) < len(files)
        processes, known = {}, dict[Pairs, Pairs]()
        for file in files:
            found = _processes(file, min_share)
            for pid, pairs in found.items():
                name = (file if repeated else os.path.basename(file)) + (f":{pid}" if len(found) > 1 else "")
                processes[name] = known.setdefault(pairs, pairs)
    except OSError as error:
        raise Problem(f"cannot read {error.filename}: {error.strerror}") from error
    if not processes:
        raise Problem(f"there is no file in {', '.join(paths)}")
    return processes


def _files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(entry.path for entry in os.scandir(path) if entry.is_file() and not entry.name.startswith("."))


def _processes(path: str, min_share: float) -> dict[str, Pairs]:
    """`py-spy record --subprocesses` puts several into one file."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = "" if os.path.getsize(path) > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES)
    if os.path.getsize(path) > MAX_FILE_BYTES or len(text) == MAX_FILE_BYTES:
        raise Problem(f"{path} is past the limit of 256 MiB")
    if "\0" in text:
        raise Problem(f"{path} is not UTF-8 text: it must hold folded stacks")
    stacks: dict[str, Counter[str]] = defaultdict(Counter)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#") or line.isdecimal():  # py-spy writes samples with no frame so
            continue
        stack, _, weight = line.replace("\t", " ").rpartition(" ")
        if not (stack and re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?\d+)?", weight)):
            raise Problem(f"{path}: line {number} is not frames joined by `;`, a space and a count: {line!r:.80}")
        pid = ""
        while process := _PROCESS.match(stack):
            pid, stack = process[1], stack[process.end() :]
        if amount := float(weight.replace(",", ".")):
            stacks[pid].update({stack: amount})
    if not stacks:
        raise Problem(f"{path} has no samples; for a process that waits, give py-spy --idle")
    return {pid: _frequent_pairs(weights, min_share) for pid, weights in stacks.items()}


def _frequent_pairs(stacks: Counter[str], min_share: float) -> Pairs:
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for stack, weight in stacks.items():
        for pair in set(_pairs(stack)):
            weights[pair] += weight
    least = min_share * sum(stacks.values())
    return frozenset(pair for pair, weight in weights.items() if weight >= least)
