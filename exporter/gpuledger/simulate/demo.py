"""Feeds the simulated nodes through the real ledger."""

import math
from collections.abc import Iterator

from gpuledger.daemon.pipeline import Pipeline
from gpuledger.ledger.accounts import SECOND, Moment
from gpuledger.ledger.store import Store
from gpuledger.outputs.snapshot import CollectorStatus, Snapshot
from gpuledger.settings.config import Config
from gpuledger.simulate.cluster import Node
from gpuledger.simulate.node import SimulatedNode

LONGEST_STEP_SECONDS = 300
_DISTANT_SECONDS, _DISTANT_STEP_SECONDS = 7 * 86400, 1800
"""The past before that is simulated more coarsely, so that a month of it is soon ready."""
_WORKING = {"devices": CollectorStatus(), "jobs": CollectorStatus()}


class DemoNode:
    def __init__(self, node: Node, start: float, store: Store | None = None) -> None:
        """`start` is the wall time around which the node's jobs are laid out."""
        self._start = start
        self._simulation = SimulatedNode(node)
        self._pipeline = Pipeline(node.name, Config(), _DISTANT_STEP_SECONDS, store, simulated=True)

    def advance(self, wall: float) -> Snapshot:
        now, at = Moment("simulated", round(wall * SECOND), wall), wall - self._start
        devices, jobs = self._simulation.look(at)
        return self._pipeline.enter(now, devices, jobs, _WORKING, self._simulation.hosts(at))

    def past(self, days: float) -> Iterator[Snapshot]:
        """Up to the start, in ever finer steps."""
        step = max(LONGEST_STEP_SECONDS, _step_from(days * 86400))
        ago = max(round(days * 86400 / step) * step, 900)
        while ago > 0:
            yield self.advance(self._start - ago)
            ago -= _step_from(ago)


def _step_from(ago: float) -> int:
    if ago > _DISTANT_SECONDS:
        return _DISTANT_STEP_SECONDS
    return LONGEST_STEP_SECONDS if ago > 86400 else 150 if ago > 900 else 15 if ago > 0 else 1


def last_look_before(at: float) -> float:
    """Both are counted from the start. The ledger books a job from the last look that did not find it."""
    return math.floor(at / _step_from(-at)) * _step_from(-at)
