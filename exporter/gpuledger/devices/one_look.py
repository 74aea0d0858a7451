"""One survey, for a command. It is taken in a child process, since the driver can hang or crash, and stays open."""

import mmap
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from gpuledger.devices.readings import Survey
from gpuledger.devices.surveyor import MAX_CARDS, Surveyor

_PATIENCE_SECONDS = 20


def survey() -> Survey:
    return in_child(_survey) or Survey(error="the driver hangs or crashes")


def _survey() -> Survey:
    surveyor = Surveyor(mmap.mmap(-1, MAX_CARDS), with_extras=True)
    surveyor.survey()
    time.sleep(0.2)
    return surveyor.survey()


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
