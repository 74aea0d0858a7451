"""Reads the cards once, for a command. A child process does it, since a driver can hang or crash, and stays open."""

import mmap
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from gpuledger.devices.collector import MAX_CARDS, DeviceCollector
from gpuledger.devices.records import DeviceSample

_PATIENCE_SECONDS = 20


def sample() -> DeviceSample:
    return in_child(_sample) or DeviceSample(error="the driver hangs or crashes")


def _sample() -> DeviceSample:
    collector = DeviceCollector(mmap.mmap(-1, MAX_CARDS), with_extras=True)
    collector.survey()
    time.sleep(0.2)
    return collector.survey()


def in_child(work: Callable[[], Any]) -> Any:
    """None if it does not answer."""

    def answer(connection: Connection) -> None:
        connection.send(work())

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=answer, args=(theirs,), daemon=True)
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(_PATIENCE_SECONDS) else None
    except EOFError:
        return None
    finally:
        child.kill()
