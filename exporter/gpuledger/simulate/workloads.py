"""How simulated jobs behave. Each is a function of the job's age, its length and its GPU's rank."""

import math
from collections.abc import Callable
from typing import NamedTuple

HOUR = 3600


class Load(NamedTuple):
    busy: float
    intensity: float = 0.0
    """How hard the kernels drive the card while they run, from 0 to 1."""
    memory: float = 0.0
    """The share of the card's memory that is filled; with none there is no process."""


Workload = Callable[[float, float, int], Load]


def _ripple(age: float, rank: int) -> float:
    return math.sin(age / 7 + rank) * math.sin(age / 1900 + rank)


def trainer(age: float, length: float, rank: int) -> Load:
    loading = age < min(600, length / 25)
    return Load(0, 0, 0.1) if loading else Load(0.92 + 0.06 * _ripple(age, rank), 0.85, 0.8)


def starved_trainer(age: float, length: float, rank: int) -> Load:
    return Load(0.35 + 0.2 * _ripple(age, rank), 0.4, 0.11)


def small_trainer(age: float, length: float, rank: int) -> Load:
    """A smaller model than `trainer`'s, which may well be in a script of the same name."""
    load = trainer(age, length, rank)
    return load._replace(memory=0.35) if load.busy else load


def small_kernels(age: float, length: float, rank: int) -> Load:
    return Load(0.93 + 0.04 * _ripple(age, rank), 0.1, 0.07)


def uneven_trainer(age: float, length: float, rank: int) -> Load:
    load = trainer(age, length, rank)
    return load._replace(busy=0.4 * load.busy) if rank == 2 else load


def nothing(age: float, length: float, rank: int) -> Load:
    return Load(0)


def notebook(age: float, length: float, rank: int) -> Load:
    at_the_desk = math.sin(age / 2100) > -0.3
    return Load(0.8 if at_the_desk and math.sin(age / 23) > 0.4 else 0, 0.5, 0.2)


def hoarder(age: float, length: float, rank: int) -> Load:
    return Load(0.7 if age < HOUR else 0, 0.6, 0.45)


def one_of_many(age: float, length: float, rank: int) -> Load:
    return trainer(age, length, rank) if rank == 0 else Load(0)


def deadlocked(age: float, length: float, rank: int) -> Load:
    """A collective that waits for ever spins in a kernel."""
    return trainer(age, length, rank) if age < length / 4 else Load(1, 0.01, 0.8)
