"""What the daemon needs from a GPU maker's driver.

Each folder beside this file is a back end: its module `backend` has a function `create` that returns a `Backend`.
"""

import importlib
import os
import pkgutil
from typing import Protocol, runtime_checkable

from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import NVIDIA, Activity, Reading, Xid


class DeviceError(Exception):
    """A driver or one card cannot be read. The message says why, in one line."""


class NoDriver(DeviceError):
    """It is not reported on a node that has another maker's cards. With no message it is never reported."""


class OpenCard(Protocol):
    def read(self, shared: frozenset[str]) -> Reading:
        """`shared` has the UUIDs of cards whose use is wanted for each process. After a DeviceError it is reopened."""


@runtime_checkable
class Deferring(Protocol):
    """An open card whose driver keeps its recent activity, and takes as long to give one interval's as several."""

    def read_deferring(self, shared: frozenset[str]) -> Reading:
        """Like `read`, but it may leave out the whole card's busy share. It then does so until `settle`."""

    def settle(self) -> list[Activity]:
        """The `busy` and `engine_busy` of those readings, in order."""


class Backend(Protocol):
    """Any call may hang or crash: the caller guards against both. Cards may be read from several threads."""

    def start(self) -> int:
        """Loads the driver and counts the cards. It is called again after a DeviceError."""

    def open_card(self, index: int) -> OpenCard:
        """`index` counts this back end's cards from 0."""

    def take_faults(self) -> tuple[Xid, ...]:
        """Those reported since the last call."""


@runtime_checkable
class NodeAware(Protocol):
    """What a back end may offer besides."""

    def use_roots(self, procfs: str, sysfs: str) -> None:
        """Called before `start`."""

    def note_held(self, uuids: frozenset[str]) -> None:
        """The cards that a job holds. The others may be read in less detail."""

    def has_new_cards(self) -> bool:
        """Whether one has come since `start`, which only a new process would count."""


class BackendFactory(Protocol):
    def __call__(self, check: RangeCheck, with_extras: bool) -> Backend:
        """Every value is to pass through `check`. `with_extras` asks for `Reading.extras` too."""


def factories() -> list[BackendFactory]:
    """NVIDIA's comes first, so that its cards have nvidia-smi's numbers."""
    folders = [module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)]) if module.ispkg]
    folders.sort(key=lambda folder: folder != NVIDIA)
    return [importlib.import_module(f"{__package__}.{folder}.backend").create for folder in folders]
