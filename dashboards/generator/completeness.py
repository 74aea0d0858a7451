"""The tiles that say how much of a dashboard's data is missing."""

from typing import Any

from dashboards.generator.panels import Frame, figure, notices
from dashboards.generator.queries import CLUSTER, NODE, labelled, last, rewritten, total
from dashboards.generator.styles import levels

REPORTING = "cluster:gpuledger_gpus:count"
_FINE, _SIMULATED, _PARTIAL, _MISSING = range(4)


def silent_nodes(matchers: str = CLUSTER) -> str:
    """However long they have been so. Their scrape job is the site's, or that of a node that answers."""
    ours = 'gpuledger_build_info or up{job="$scrape_job"}'
    return f"(up{{{matchers}}} == 0 and on (job) ({ours}))"


def installed() -> str:
    remembered = f"last_over_time(instance:gpuledger_gpus:count{{{CLUSTER}}}[7d]) and on ({NODE}) {silent_nodes()}"
    return f"sum(count by ({NODE}) (gpuledger_gpu_up{{{CLUSTER}}}) or max by ({NODE}) ({remembered}))"


def _nodes(query: str, text: str) -> str:
    count = f'{_PARTIAL} * count_values("text", count(group by ({NODE}) ({query})))'
    return rewritten(rewritten(count, "text", "([0-9]+)", text % "$1 nodes"), "text", text % "1 nodes", text % "1 node")


def readings(matchers: str = CLUSTER, width: int = 4, height: int = 3, one_cluster: bool = False) -> Any:
    failing = (
        f'gpuledger_collector_success{{{matchers}, collector!="store"}} == 0 or gpuledger_gpu_up{{{matchers}}} == 0'
    )
    lines = [
        f"({labelled(f'vector({_MISSING})', 'text', 'no live data')} unless on () gpuledger_build_info{{{matchers}}})",
        _nodes(silent_nodes(matchers), "%s silent"),
        _nodes(failing, "%s not fully read"),
        labelled(f"{_SIMULATED} * group({last('simulated', matchers)})", "text", "simulated"),
    ]
    if one_cluster:
        several = f"{_MISSING} * group(count(group by (cluster) ({last('build_info', matchers)})) > 1)"
        lines.append(labelled(several, "text", "choose one cluster"))
    query = f"{' or '.join(lines)} or on () {labelled(f'vector({_FINE})', 'text', 'measured')}"
    about = (
        "Whether the nodes answer at the end of the range, and whether they are `gpuledger demo`. "
        "Health names those that fail."
    )
    style = levels("text", (_SIMULATED, "yellow"), (_PARTIAL, "orange"), (_MISSING, "red"))
    return notices(Frame("Readings", about, width, height), query, style)


def recorded(grain: str = "1m", width: int = 4) -> Any:
    booked = total(f"cluster:gpuledger_gpu_seconds:step{grain}", CLUSTER)
    most = labelled(f"sum(max_over_time({REPORTING}{{{CLUSTER}}}[$__range]))", "when", "before")
    query = f"clamp_max(({booked} or vector(0)) / (max({installed()} or {most}) * $__range_s), 1)"
    about = (
        "The share of all GPUs' time in this range that the totals include. "
        "It falls with a silent node, a stopped Prometheus, and GPUs that were added or removed."
    )
    style = {"unit": "percentunit", "decimals": 1} | levels("orange", (0.98, "text"))
    return figure(Frame("Range recorded", about, width), query, style)
