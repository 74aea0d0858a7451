"""How does one job use its GPUs, on all its nodes?"""

from typing import Any

from gpuledger.definitions.idle import MEASURED_STATES, efficiency_promql
from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DashboardLinkType, VariableOption

from dashboards.generator import findings, host, job_states, sensors
from dashboards.generator.boards import Board, board, choice, computed
from dashboards.generator.completeness import REPORTING, readings
from dashboards.generator.findings import ITS_NODES, THE_JOB, seconds
from dashboards.generator.job_states import DEVICE
from dashboards.generator.panels import Frame, figure, graph, timeline
from dashboards.generator.queries import CLUSTER, JOULES_PER_KWH, last
from dashboards.generator.sensors import named
from dashboards.generator.styles import BYTES, NOTHING, SHARE, TENTHS, bar, words
from dashboards.generator.tables import Column, listing
from dashboards.generator.totals import DORMANT, EFFICIENCY, STUCK

_LEGEND = "{{instance}} GPU {{gpu}}"
_LIVE = f"gpuledger_job_gpu_info{{{THE_JOB}}}"
_START = f"min({last('job_start_timestamp_seconds', THE_JOB)})"
_END = f"(max({last('job_end_timestamp_seconds', THE_JOB)}) unless on () {_LIVE})"
_RUNNING, _SILENT, _UNMEASURED = 1, 2, -2


def _total(name: str, by: str = "") -> str:
    return f"sum by ({by}) ({last(f'job_{name}_total', THE_JOB)})"


def _efficiency(by: str = "") -> str:
    return efficiency_promql(seconds("busy", by), f"({seconds(MEASURED_STATES, by)} > 0)", _total("stuck_seconds", by))


def _hours_if_any(name: str, by: str = "") -> str:
    """Of a counter that is absent while it is 0."""
    return f"{_total(name, by)} / 3600 or 0 * ({seconds(MEASURED_STATES, by)} > 0)"


def _life() -> list[Any]:
    """The job's nodes, and its life: in minutes for the graphs' time axis, and in milliseconds for a link."""
    age = f"ceil((time() - {_START}) / 60) + 2 or ceil(vector($__range_s / 60))"
    shift = f"clamp_min(floor((time() - {_END}) / 60) - 2, 0) or vector(0)"
    # Grafana counts a panel's own range back from the present, even if the dashboard's ends earlier.
    present = f"max(max_over_time(timestamp({REPORTING})[365d:1h] offset -365d1h))"
    span = f"({age}) - $job_shift + (ceil(({present} - time()) / 60) + 60 or vector(0))"
    nodes = computed("job_nodes", f"group by (instance) ({last('job_info', THE_JOB)})", "instance")
    nodes.multi(True).include_all(True).current(VariableOption(True, "All", "$__all"))
    since, until = f"1000 * floor({_START} - 120)", f"1000 * ceil({_END} + 120 or vector(time()))"
    numbers = {"job_shift": shift, "job_span": span, "job_since": since, "job_until": until}
    return [nodes, *(computed(name, query) for name, query in numbers.items())]


def _tiles() -> list[Any]:
    # A requeued job may have had other GPUs in each run.
    at_once = f"max_over_time(count({_LIVE})[$__range:1m]) or count({seconds('busy')})"
    used = f"clamp_max(count({findings.used()}) or 0 * group({seconds(MEASURED_STATES)} > 0), scalar({at_once}))"
    ended = f"1000 * {_END} or {_RUNNING} * group({_LIVE}) or {_SILENT} * group({_START})"
    unfinished = words({_RUNNING: ("running", "text"), _SILENT: ("not known", "orange")})
    efficiency = f"{NOTHING} * group({findings.was_stuck()}) or {_efficiency()} or {_UNMEASURED} * group({_START})"
    day = {"unit": "time:D MMM HH:mm"}
    cpu, memory = host.columns(THE_JOB, "")
    dormant, energy = f"{_total('dormant_seconds')} / 3600", f"{_total('energy_joules')} / {JOULES_PER_KWH}"
    return [
        figure(
            Frame("Efficiency", EFFICIENCY + " The table below has the figure for a job that was stuck."),
            efficiency,
            SHARE | words({NOTHING: ("probably stuck", "stuck"), _UNMEASURED: ("not measured", "unmeasured")}),
        ),
        figure(Frame("GPU-hours", "Over its whole life."), f"{seconds('.+', '')} / 3600", TENTHS),
        figure(Frame("Dormant GPU-hours", DORMANT), dormant, TENTHS, "dormant"),
        figure(Frame("Stuck GPU-hours", STUCK), _hours_if_any("stuck_seconds"), TENTHS, "stuck"),
        figure(Frame("Energy, kWh", "Its share of the cards' energy."), energy, TENTHS),
        figure(Frame("CPU use", "Its processor time, as a share of what its cores offered."), cpu.query, SHARE),
        figure(Frame("Started", "When its first node saw it."), f"1000 * {_START}", day),
        figure(Frame("Ended", "It is not known if its nodes fell silent first."), ended, day | unfinished),
        figure(Frame("GPUs held", "The most at once, on all nodes. A MIG instance counts as one."), at_once),
        figure(Frame("Ever used", "GPUs on which it worked, or may have."), used),
        figure(Frame("Peak GPU memory", "On any one GPU."), f"max({last('job_memory_peak_bytes', THE_JOB)})", BYTES),
        figure(Frame("Peak host memory", "On any one node, without the page cache."), memory.query, BYTES),
    ]


def _devices() -> Any:
    by = f"user, {DEVICE}"
    columns = [
        Column("Dormant h", f"{_total('dormant_seconds', by)} / 3600", TENTHS | bar("dormant")),
        Column("Stuck h", _hours_if_any("stuck_seconds", by), TENTHS | bar("stuck")),
        Column("Allocated h", f"{seconds('.+', by)} / 3600", TENTHS),
        Column("Efficiency", _efficiency(by), SHARE | bar("held", 1)),
        Column("SM activity", f"{_total('sm_active_seconds', by)} / ({seconds(MEASURED_STATES, by)} > 0)", SHARE),
        Column("Tensor", f"{_total('tensor_active_seconds', by)} / ({seconds(MEASURED_STATES, by)} > 0)", SHARE),
        Column("Slowed h", _hours_if_any("throttled_seconds", by), TENTHS),
        Column("Unmeasured h", f"{seconds('unmeasured', by)} / 3600", TENTHS),
        Column("Peak GPU memory", f"max by ({by}) ({last('job_memory_peak_bytes', THE_JOB)})", BYTES),
        Column("kWh", f"{_total('energy_joules', by)} / {JOULES_PER_KWH}", TENTHS),
    ]
    return listing(
        Frame("GPUs of job $jobid", "Over its whole life.", 24, 7),
        {"instance": "Node", "gpu": "GPU", "user": "User"},
        [column._replace(query=named(column.query)) for column in columns],
    )


def _graphs() -> list[Any]:
    def own(title: str, about: str, query: str, unit: str) -> Any:
        while_held = named(f"({query} and on ({DEVICE}) {_LIVE})")
        return graph(Frame(title, about, 8, 7), {_LEGEND: while_held}, unit).interval("1m")

    memory = f"sum by ({DEVICE}) (gpuledger_job_memory_used_bytes{{{THE_JOB}}})"
    return [
        own(
            "Activity",
            "Share of time in which it worked.",
            job_states.share("gpu_seconds", THE_JOB, "busy"),
            "percentunit",
        ),
        own("Power", "Its share of each card's.", job_states.device_rate("energy_joules", THE_JOB), "watt"),
        own("Memory", "Of its processes.", memory, "bytes"),
        *(
            sensors.sensor_graph(s, ITS_NODES, _LEGEND, THE_JOB)
            for s in (sensors.SM, sensors.TENSOR, sensors.BANDWIDTH)
        ),
        own(
            "Memory activity",
            "Share of time reading or writing.",
            job_states.share("memory_active_seconds", THE_JOB),
            "percentunit",
        ),
        *(sensors.sensor_graph(s, ITS_NODES, _LEGEND, THE_JOB) for s in (sensors.NVLINK, sensors.PCIE)),
    ]


def _slowed() -> Any:
    slowed, busy = job_states.share("throttled_seconds", THE_JOB), job_states.share("gpu_seconds", THE_JOB, "busy")
    query = named(f"(({slowed} or 0 * {busy}) and on ({DEVICE}) {_LIVE})")
    about = "Share of time in which it worked on a card that was slowed by heat or by the power brake."
    return graph(Frame("Slowed", about, 12, 6), {_LEGEND: query}, "percentunit").interval("1m")


def build() -> Board:
    about = "The graphs span the job's life. Drag across one, or give dates above, to choose their range yourself."
    states = named(job_states.activity(THE_JOB))
    over_time = [
        timeline(Frame("What each GPU did", about, 24, 7), _LEGEND, states, job_states.ACTIVITY),
        *_graphs(),
        *host.graphs(THE_JOB, "instance"),
        _slowed(),
        host.oom_kills(THE_JOB),
    ]
    for panel in over_time:
        panel.time_from("${job_span}m").time_shift("${job_shift}m").hide_time_override(True)
    seen = last("job_info", f'{CLUSTER}, user=~"$user"')
    variables = [
        choice("user", "User", f"label_values(gpuledger_job_info{{{CLUSTER}}}, user)", with_all=True),
        choice("jobid", "Job", f"query_result(group by (jobid) ({seen}))").regex('/jobid="(.+)"/'),
        *_life(),
    ]
    summary = [readings(ITS_NODES, 4, 7), findings.table(20, 7), *_tiles()]
    # Grafana ignores a panel's own range while the dashboard's is given by dates.
    zoom = DashboardLink("Zoom to the job").type(DashboardLinkType.LINK).include_vars(True)
    result = board("Job", str(__doc__), "24h", variables, [*summary, over_time[0], _devices(), *over_time[1:]])
    return result.link(zoom.url("/d/gpuledger-job?from=${job_since}&to=${job_until}"))
