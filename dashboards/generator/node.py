"""Who held each GPU of one node, and what did the cards read?"""

from typing import Any

from gpuledger.definitions.idle import MEASURED_STATES

from dashboards.generator import host, job_states, sensors
from dashboards.generator.boards import Board, board, choice
from dashboards.generator.completeness import readings
from dashboards.generator.job_states import DEVICE, FREE, STRAY, UNKNOWN
from dashboards.generator.panels import Frame, figure, graph, label_timeline, notices, timeline
from dashboards.generator.queries import CLUSTER, labelled, rate, rewritten
from dashboards.generator.sensors import named
from dashboards.generator.styles import BYTES, COLOURED_TEXT, DURATION, NO_DATA, SHARE, bar, levels, words
from dashboards.generator.tables import Column, listing

_NODE = f'{CLUSTER}, instance="$instance"'
_HOLDER = f"{DEVICE}, user, jobid"
_LEGEND = "GPU {{gpu}}"
_HELD = f"gpuledger_job_gpu_info{{{_NODE}}}"
_CARDS, _INSTANCES = f"gpuledger_gpu_up{{{_NODE}}}", f"gpuledger_mig_info{{{_NODE}}}"
_DEVICES = f"group by ({DEVICE}) ({_INSTANCES} or on (gpu) {_CARDS})"


def _spent_in(state: str) -> str:
    return rate(f'gpuledger_gpu_seconds_total{{{_NODE}, state="{state}"}}')


def _unknown() -> str:
    """Cards with no reading, and while the node is silent, all that it had in the range."""
    known = " or on (gpu) ".join(f"last_over_time({devices}[$__range] @ end())" for devices in (_INSTANCES, _CARDS))
    unread = f"{_DEVICES} and on (gpu) ({_CARDS} == 0 or {_spent_in('unknown')} > 0.9)"
    return f"({unread} or group by ({DEVICE}) (({known}) unless on (gpu) {_CARDS}))"


def _activity() -> Any:
    works = f"{_spent_in('stray')} > 0.01 or gpuledger_mig_utilization_ratio{{{_NODE}}} > 0.01"
    cases = (
        job_states.activity(_NODE),
        f"({UNKNOWN} * {_unknown()})",
        f"({STRAY} * {_DEVICES} and on ({DEVICE}) ({works}) unless on ({DEVICE}) {_HELD})",
        f"({FREE} * {_DEVICES} unless on ({DEVICE}) {_HELD})",
    )
    frame = Frame("What each GPU did", "A row for each GPU, MIG instance or partition. Stray work is nobody's.", 24, 8)
    return timeline(frame, _LEGEND, named(" or ".join(cases)), job_states.ACTIVITY | job_states.UNHELD)


def _holders() -> Any:
    # In a range query, Prometheus 2.42 loses labels of `count_values by`.
    sharing = f'count_values without (jobid) ("holder", count by ({DEVICE}) ({_HELD}) > 1)'
    cases = (
        rewritten(sharing, "holder", "(.*)", "$1 jobs"),
        f'label_join(group by ({_HOLDER}) ({_HELD}), "holder", " ", "user", "jobid")',
        labelled(_unknown(), "holder", NO_DATA),
        labelled(_DEVICES, "holder", "nobody"),
    )
    rows = f"group by (gpu, holder) ({named(f' or on ({DEVICE}) '.join(cases))})"
    frame = Frame("Who held each GPU", "The user and the job.", 24, 7)
    colours = {"nobody": "transparent", NO_DATA: "unknown"}
    return label_timeline(frame, rewritten(rows, "gpu", "(.*)", "GPU $1"), "gpu", "holder", colours)


def _now() -> Any:
    busy, measured = (
        f'sum by ({_HOLDER}) (rate(gpuledger_job_gpu_seconds_total{{{_NODE}, state=~"{states}"}}[5m]))'
        for states in ("busy", MEASURED_STATES)
    )

    def of_holders(query: str) -> str:
        return f"max by ({_HOLDER}) ({query}) and on ({_HOLDER}) {_HELD}"

    holders = f"group by ({_HOLDER}) ({_HELD}) or on ({DEVICE}) {_DEVICES}"
    model = rewritten(f'label_join({_INSTANCES}, "model", "", "profile")', "model", "([0-9].*)", "MIG $1")
    models = f"topk by ({DEVICE}) (1, {model} or gpuledger_gpu_info{{{_NODE}}})"
    sizes = " or ".join(f"gpuledger_{kind}_memory_total_bytes{{{_NODE}}}" for kind in ("mig", "gpu"))
    size = f"max by ({DEVICE}) ({sizes}) or -{_DEVICES}"
    described = f"({holders}) * on ({DEVICE}) group_left (model) ({models} or on ({DEVICE}) {_DEVICES})"
    length, warning = DURATION | words({0: ("-", "text")}), COLOURED_TEXT | levels("text", (1, "stuck"))
    columns = [
        Column("Busy", of_holders(f"{busy} / ({measured} > 0)"), SHARE | bar("busy", 1)),
        Column("No work for", of_holders(f"gpuledger_job_quiet_seconds{{{_NODE}}}"), length),
        Column("Stuck for", of_holders(f"{job_states.stuck(_NODE)} or 0 * {_HELD}"), length | warning),
        Column("Job's memory", of_holders(f"gpuledger_job_memory_used_bytes{{{_NODE}}}"), BYTES),
        Column("GPU's memory", f"{described} * on ({DEVICE}) group_left () ({size})", BYTES),
    ]
    return listing(
        Frame("Holders now", "Every GPU, MIG instance or partition. Busy is over the last 5 minutes.", 24, 9),
        {"gpu": "GPU", "user": "User", "jobid": "Job", "model": "Model"},
        [column._replace(query=named(column.query)) for column in columns],
        order="GPU",
    )


def build() -> Board:
    slowed = f"max by (gpu, reason) {rate(f'gpuledger_gpu_throttled_seconds_total{{{_NODE}}}')}"
    driver = f'group by (text) (label_join(gpuledger_gpu_info{{{_NODE}}}, "text", "", "driver"))'
    panels = [
        readings(_NODE, 8, one_cluster=True),
        notices(Frame("Driver", "Its version."), driver, {}),
        figure(Frame("Power now", "Of all its cards."), f"sum(gpuledger_gpu_power_watts{{{_NODE}}})", {"unit": "watt"}),
        figure(
            Frame("Power limit", "Of all its cards."),
            f"sum(gpuledger_gpu_power_limit_watts{{{_NODE}}})",
            {"unit": "watt"},
        ),
        figure(Frame("Hottest GPU", "Now."), f"max(gpuledger_gpu_temperature_celsius{{{_NODE}}})", {"unit": "celsius"}),
        _holders(),
        _activity(),
        _now(),
        *(sensors.sensor_graph(sensor, _NODE, _LEGEND) for sensor in sensors.ALL),
        graph(
            Frame("Slowed", "Share of time, by reason. power_cap is routine under load.", 8, 7),
            {_LEGEND + " {{reason}}": slowed},
            "percentunit",
        ),
        *host.graphs(_NODE, "jobid"),
    ]
    nodes = choice("instance", "Node", f"label_values(gpuledger_build_info{{{CLUSTER}}}, instance)")
    return board("Node", str(__doc__), "24h", [nodes], panels)
