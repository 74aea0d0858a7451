"""How `gpuledger retire` asks the daemon: by an empty file for each card, in the state directory."""

import os
from collections.abc import Iterable
from contextlib import suppress

from gpuledger.common.errors import Problem

_PREFIX = "retire-"


def request(state_dir: str, uuid: str) -> None:
    try:
        os.close(os.open(f"{state_dir}/{_PREFIX}{uuid}", os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644))
    except OSError as error:
        raise Problem(f"cannot write in {state_dir}: {error.strerror}") from error


def requested(state_dir: str) -> set[str]:
    with suppress(OSError):
        return {name.removeprefix(_PREFIX) for name in os.listdir(state_dir) if name.startswith(_PREFIX)}
    return set()


def acknowledge(state_dir: str, uuids: Iterable[str]) -> None:
    for uuid in uuids:
        with suppress(OSError):
            os.unlink(f"{state_dir}/{_PREFIX}{uuid}")
