"""The graphs are scaled by the number of cards, so that is added wherever its rule has recorded none."""

from collections.abc import Mapping

from gpuledger.backfill.additions import Additions, labelled
from gpuledger.backfill.trends import BUCKET_SECONDS, GPUS
from gpuledger.common.promql import select
from gpuledger.history.client import Client
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period


def add(client: Client, additions: Additions, cards: Mapping[tuple[str, int], int], period: Period) -> None:
    """`cards` are by cluster and by the middle of a step."""
    lacking = dict(cards)
    query = f"count by (cluster) (count_over_time({select(GPUS)}[{BUCKET_SECONDS}s]))"
    for piece in period.pieces(7 * DAY) if cards else ():
        for labels, counts in client.samples(query, start=piece.since, end=piece.until, step=BUCKET_SECONDS).items():
            for end, _ in counts:
                lacking.pop((dict(labels).get("cluster", ""), int(end) - BUCKET_SECONDS // 2), None)
    # It is no amount, and the dashboards would add a second series to the first.
    additions.add({(GPUS, labelled(cluster=name), at): count for (name, at), count in lacking.items()}, is_marked=False)
