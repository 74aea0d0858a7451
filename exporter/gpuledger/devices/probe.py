"""Reads the cards once, for a command. A child process does it, since a driver can hang or crash, and stays open."""

import mmap
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from gpuledger.common import linux
from gpuledger.devices.collector import MAX_CARDS, DeviceCollector
from gpuledger.devices.records import DeviceSample

_PATIENCE_SECONDS = 20
_DRIVER_PATIENCE_SECONDS = 60
"""Some drivers bring all cards up before they first answer."""


def sample(procfs: str = "/proc", unprivileged: bool = False, sysfs: str = "/sys") -> DeviceSample:
    """`unprivileged` sees what the daemon sees, which can neither make device files nor pass for an administrator."""
    found = _ask_child(lambda: _samples(procfs, sysfs, unprivileged), _DRIVER_PATIENCE_SECONDS)
    return found or DeviceSample(error="the driver hangs or crashes")


def _samples(procfs: str, sysfs: str, unprivileged: bool) -> Iterator[DeviceSample | None]:
    """None for each sign of life."""
    if unprivileged:
        linux.drop_capabilities()
    collector = DeviceCollector(mmap.mmap(-1, MAX_CARDS), with_extras=True, procfs=procfs, sysfs=sysfs)
    while True:
        opening = collector.survey().opening
        time.sleep(0.2)
        if not opening:
            break
        yield None
    yield collector.survey()


def in_child(work: Callable[[], Any]) -> Any:
    """None if it does not answer."""
    return _ask_child(lambda: [work()], _PATIENCE_SECONDS)


def _ask_child(work: Callable[[], Iterable[Any]], patience: float) -> Any:
    """Its first answer that is not None. Each answer renews the patience."""

    def answer(connection: Connection) -> None:
        for each in work():
            connection.send(each)

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=answer, args=(theirs,), daemon=True)
    child.start()
    theirs.close()
    try:
        while ours.poll(patience):
            if (found := ours.recv()) is not None:
                return found
        return None
    except EOFError:
        return None
    finally:
        child.kill()
