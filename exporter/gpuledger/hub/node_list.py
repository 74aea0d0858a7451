"""The document of `hub nodes` and /api/v1/nodes."""

from typing import Any

from gpuledger.hub.freshness import NodeState
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND


def document(nodes: list[NodeState], clock: Clock) -> dict[str, Any]:
    return {
        "rows": [
            {
                "node": node.name,
                "cluster": node.cluster,
                "target": node.address,
                "state": node.state,
                "gpus": None if node.until is None else len(node.cards),
                "last_record": node.until and clock.iso(node.until / SECOND),
                "behind_seconds": node.until and max(0.0, round(clock.now - node.until / SECOND, 1)),
                "verified": node.is_verified,
                "cause": node.cause,
            }
            for node in nodes
        ]
    }
