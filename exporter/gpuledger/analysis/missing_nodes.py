"""An answer from a hub says which nodes it lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import counted, listed
from gpuledger.history.base import History
from gpuledger.inputs.times import Clock, Period

Document = dict[str, Any]


def named_in(answer: Callable[[], Document], history: History, period: Period, clock: Clock) -> Document:
    """The answer with `missing_nodes`, which its notes then tell of too. So does a failure to find anything."""
    if (missing := history.missing(period)) is None:
        return answer()
    rows = [node._asdict() | {"last_record": node.last_record and clock.iso(node.last_record)} for node in missing]
    try:
        document = answer()
    except Problem as problem:
        if isinstance(problem, UsageError) or not rows:
            raise
        raise Problem(f"{problem}. {' '.join(sentences(rows))}") from problem
    notes = {"notes": [*document["notes"], *sentences(rows)]} if "notes" in document else {}
    return document | notes | {"missing_nodes": rows}


def sentences(missing: Sequence[Mapping[str, Any]]) -> list[str]:
    has_clusters = len({node["cluster"] for node in missing}) > 1

    def names(nodes: list[Mapping[str, Any]]) -> str:
        return listed([f"{node['node']} in {node['cluster']}" if has_clusters else node["node"] for node in nodes])

    found = []
    if behind := [node for node in missing if node["gpus"] is not None]:
        gpus = counted(sum(node["gpus"] for node in behind), "GPU")
        found.append(f"The hub is behind on {names(behind)} ({gpus}), so jobs there may be missing.")
    if absent := [node for node in missing if node["gpus"] is None]:
        found.append(f"The hub has never heard from {names(absent)}, so the GPUs and jobs there are in no figure.")
    return found
