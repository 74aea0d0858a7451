"""Carries a card's error counters over driver reloads and restarts, and counts its Xids."""

from collections.abc import Sequence

from gpuledger.devices.readings import Gauges
from gpuledger.ledger.accounts import Tally, XidCount

MAX_XID_SERIES = 32
"""Of one card or one job. Past it, further codes are dropped."""


def carried(tallies: tuple[Tally, ...], counters: Gauges) -> tuple[Tally, ...]:
    """A driver's counter that falls has restarted; its total then goes on from where it was."""
    known = {tally.key: tally for tally in tallies}
    for key, raw in counters.items():
        _, total, last = known.get(key, (key, 0, 0))
        if raw != last or key not in known:
            known[key] = Tally(key, total + max(0, raw - last), raw)
    return tuple(known.values())


def counted(counts: tuple[XidCount, ...], uuid: str, codes: Sequence[int], at: float) -> tuple[XidCount, ...]:
    known = {count[:2]: count for count in counts}
    for code in codes:
        if (uuid, code) in known:
            known[uuid, code] = XidCount(uuid, code, known[uuid, code].times + 1, at)
        elif len(known) < MAX_XID_SERIES:
            known[uuid, code] = XidCount(uuid, code, 1, at)
    return tuple(known.values())
