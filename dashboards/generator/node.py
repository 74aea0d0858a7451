"""Who held each GPU of one node, and what did the cards read?"""

from dashboards.generator.boards import Board, board, choice
from dashboards.generator.panels import SHARE, Column, Frame, bar, graph, listing, origin, timeline
from dashboards.generator.queries import CLUSTER, rate

_NODE = f'{CLUSTER}, instance="$instance"'
_HOLDER = "gpu, mig, user, jobid"


def _rate(states: str, window: str = "") -> str:
    seconds = f'gpuledger_job_gpu_seconds_total{{{_NODE}, state=~"{states}"}}'
    return f"sum by ({_HOLDER}) " + (f"(rate({seconds}[{window}]))" if window else rate(seconds))


def _gauge(name: str, matchers: str = "") -> str:
    series = f"gpuledger_gpu_{name}{{{_NODE}{matchers}}}"
    return f"max by (gpu) (avg_over_time({series}[$__rate_interval]) or {series})"


def build() -> Board:
    held = f"max by ({_HOLDER}) (gpuledger_job_gpu_info{{{_NODE}}})"
    state = (
        f"(2 * ({_rate('busy')} > 0) ^ 0 or ({_rate('idle')} > 0) ^ 0 or 0 * ({_rate('unmeasured')} > 0)) and {held}"
    )
    now = [
        Column("Busy", f"{_rate('busy', '5m')} / ({_rate('busy|idle', '5m')} > 0) and {held}", SHARE | bar("busy", 1)),
        *(
            Column(heading, f"max by ({_HOLDER}) (gpuledger_job_{name}{{{_NODE}}})", {"unit": unit})
            for heading, name, unit in (
                ("No work for", "quiet_seconds", "s"),
                ("Memory", "memory_used_bytes", "bytes"),
            )
        ),
    ]
    readings = (
        ("Utilization", "Share of time in a kernel.", _gauge("utilization_ratio"), "percentunit"),
        ("Memory", "In use.", _gauge("memory_used_bytes"), "bytes"),
        ("Power", "Of each card.", _gauge("power_watts"), "watt"),
        ("Temperature", "Of each chip.", _gauge("temperature_celsius"), "celsius"),
        (
            "Memory activity",
            "Share of time reading or writing.",
            _gauge("memory_bandwidth_utilization_ratio"),
            "percentunit",
        ),
        ("Clock", "Of the multiprocessors.", _gauge("clock_hertz", ', clock="sm"'), "rothz"),
    )
    panels = [
        timeline(
            Frame("Who held each GPU", "A row for each job on each GPU.", 24, 10),
            "GPU {{gpu}} {{mig}} {{user}} {{jobid}}",
            state,
            ("unmeasured", "idle", "busy"),
        ).interval("1m"),
        listing(
            Frame("Holders now", "Busy is over the last 5 minutes.", 21, 6),
            {"gpu": "GPU", "user": "User", "jobid": "Job"},
            now,
            "Nobody holds a GPU.",
        ),
        origin(3).height(6),
        *(graph(Frame(title, about, 8, 7), {"GPU {{gpu}}": query}, unit) for title, about, query, unit in readings),
    ]
    nodes = choice("instance", "Node", f"label_values(gpuledger_build_info{{{CLUSTER}}}, instance)")
    return board("Node", str(__doc__), "24h", [nodes], panels)
