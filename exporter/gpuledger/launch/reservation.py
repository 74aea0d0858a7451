"""A reservation is a bound abstract socket: any user can make one, none can remove it, and it ends with its process."""

import socket
import time
from collections.abc import Sequence

from gpuledger.launch.choice import Candidate

_TURN_PATIENCE_SECONDS = 5


def _bind(name: str) -> socket.socket | None:
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0gpuledger/{name}")
    except OSError:
        holder.close()
        return None
    return holder


def reserve(ranked: Sequence[Candidate], count: int) -> dict[Candidate, socket.socket]:
    """All or none. Choosers take turns, or two could each get half of what they need."""
    deadline = time.monotonic() + _TURN_PATIENCE_SECONDS
    while not (turn := _bind("turn")) and time.monotonic() < deadline:
        time.sleep(0.01)
    held: dict[Candidate, socket.socket] = {}
    for candidate in ranked:
        if len(held) < count and (holder := _bind(candidate.uuid)):
            held[candidate] = holder
    if len(held) < count:
        while held:
            held.popitem()[1].close()
    if turn:
        turn.close()
    return held
