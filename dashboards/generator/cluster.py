"""Where do the cluster's GPU-hours go?"""

from typing import Any

from gpuledger.common.units import STATE_COLOURS
from gpuledger.definitions import wasted

from dashboards.generator import from_the_hub, job_states
from dashboards.generator.boards import Board, board
from dashboards.generator.completeness import REPORTING, installed, readings, recorded
from dashboards.generator.panels import Frame, figure, graph
from dashboards.generator.queries import CLUSTER, HELD, JOB, NODE, counted, hours, labelled, or_else, total
from dashboards.generator.styles import DURATION, SHARE, TENTHS, WHOLE, bar, levels
from dashboards.generator.tables import Column, listing
from dashboards.generator.totals import DORMANT, STUCK, Totals

_SECONDS = "cluster:gpuledger_gpu_seconds:step1m"
_UUID = f"{NODE}, uuid"
_JOBS_ARE_SEEN = (
    f'gpuledger_gpu_up{{{CLUSTER}}} == 1 unless on ({NODE}) gpuledger_collector_success{{collector="jobs"}} == 0'
)
_NONE_FOUND = "none found"
_MOST_JOBS = 20


def _now(states: str) -> str:
    """Each card gives a share of its own time, so the sum cannot exceed the cards."""
    part, whole = (
        f"sum by ({_UUID}) (rate(gpuledger_gpu_seconds_total{{{matchers}}}[5m]))"
        for matchers in (f"{CLUSTER}, {states}", CLUSTER)
    )
    return f"sum({part} / ({whole} > 0) and on ({_UUID}) gpuledger_gpu_up{{{CLUSTER}}})"


def _over_time(rule: str, matchers: str = CLUSTER) -> str:
    """A step is no rate: after missed scrapes, one holds all the time since. So it is scaled to the cards there are."""
    part, whole = (
        f"sum by (cluster) (sum_over_time({name}{{{chosen}}}[$__interval]))"
        for name, chosen in ((rule, matchers), (_SECONDS, CLUSTER))
    )
    cards = f"max by (cluster) (avg_over_time({REPORTING}{{{CLUSTER}}}[$__interval]))"
    before_that_rule = f"{whole} / ($__interval_ms / 1000) unless on (cluster) last_over_time({REPORTING}[7d])"
    return f"sum({part} / ({whole} > 0) * ({cards} or ({before_that_rule})))"


def _states() -> Any:
    lines = {state: _over_time(_SECONDS, f'{CLUSTER}, state="{state}"') for state in STATE_COLOURS}
    cards = f"{REPORTING}{{{CLUSTER}}}"
    lines["not reporting"] = (
        f"clamp_min(sum(max_over_time({cards}[7d])) - (sum(avg_over_time({cards}[$__interval])) or vector(0)), 0)"
    )
    meanings = (
        "Held by a job: busy (stuck or not), idle, or unmeasured (no reading). "
        "Held by nobody: stray (it works), free, or unknown (no reading). "
        "Not reporting: seen in the week before, but not then."
    )
    return graph(Frame("GPUs in each state", meanings, 24, 9), lines, "none", stacked=True).interval("10m")


def _dormant_jobs() -> Any:
    dormant = job_states.dormant(CLUSTER)
    seconds = f"sum by ({JOB}) (gpuledger_job_{wasted.COUNTER}_total{{{CLUSTER}}} and on ({JOB}) {dormant})"
    worst = f"topk({_MOST_JOBS}, {seconds})"
    ranked = or_else(labelled(f"{worst} / 3600", "state", "dormant"), "state", _NONE_FOUND, _JOBS_ARE_SEEN)
    columns = [
        Column("Dormant h", ranked, TENTHS),
        Column("Dormant GPUs", f"count by ({JOB}) ({dormant}) and {worst}", WHOLE),
        Column("GPUs held", f"count by ({JOB}) (gpuledger_job_gpu_info{{{CLUSTER}}}) and {worst}", WHOLE),
        Column("No work for", f"max by ({JOB}) ({dormant}) and {worst}", DURATION),
    ]
    frame = Frame(f"Worst idle jobs now (up to {_MOST_JOBS})", "Running jobs with a dormant GPU. " + DORMANT, 14, 7)
    return listing(frame, {"jobid": "Job", "user": "User", "state": "State"}, columns)


def _stuck_jobs(stuck: str) -> Any:
    seconds = f"sum by ({JOB}) (gpuledger_job_{wasted.STUCK_COUNTER}_total{{{CLUSTER}}}) and {stuck} or 0 * {stuck}"
    lost, gpus = (
        or_else(labelled(query, "state", "probably stuck"), "state", _NONE_FOUND, _JOBS_ARE_SEEN)
        for query in (f"({seconds}) / 3600", stuck)
    )
    columns = [Column("Stuck h", lost, TENTHS), Column("GPUs", gpus, WHOLE)]
    return listing(Frame("Stuck jobs now", STUCK, 10, 7), {"jobid": "Job", "user": "User", "state": "State"}, columns)


def _models() -> Any:
    def share(states: str) -> str:
        return f"{total(_SECONDS, f'{CLUSTER}, {states}', 'model')} / ({total(_SECONDS, CLUSTER, 'model')} > 0)"

    def now(name: str) -> str:
        model = f"topk by ({_UUID}) (1, gpuledger_gpu_info{{{CLUSTER}}})"
        return f"avg by (model) (gpuledger_gpu_{name}_ratio{{{CLUSTER}}} * on ({_UUID}) group_left (model) {model})"

    columns = [
        Column("Recorded h", hours(_SECONDS, CLUSTER, "model"), WHOLE),
        Column("Allocated", share(HELD), SHARE | bar("held", 1)),
        Column("Busy", share('state="busy"'), SHARE | bar("busy", 1)),
        Column("No reading", share('state=~"unmeasured|unknown"'), SHARE),
        Column("SMs now", now("sm_active"), SHARE),
        Column("Tensor now", now("tensor_active"), SHARE),
    ]
    about = (
        "Shares of the cards' hours in this range, and how much their SMs and tensor cores work now (from Hopper on)."
    )
    return listing(Frame("Demand by GPU model", about, 14, 7), {"model": "Model"}, columns)


def build() -> Board:
    cards, jobs = (Totals(level, "1m", CLUSTER) for level in ("cluster", "model"))
    stuck = f"count by ({JOB}) ({job_states.stuck(CLUSTER)})"
    dormant = f"group by ({JOB}) ({job_states.dormant(CLUSTER)})"
    power = {"All cards": _over_time("cluster:gpuledger_energy_joules:step1m")}
    recent = "on the nodes that answer, over the last 5 minutes."
    panels = [
        readings(),
        figure(Frame("GPUs installed", "With those of a silent node that answered in the last week."), installed()),
        figure(Frame("Allocated now", f"GPUs held by jobs {recent}"), _now(HELD), TENTHS),
        figure(
            Frame("Busy now", f"GPUs that ran kernels, stuck or not, {recent}"), _now('state="busy"'), TENTHS, "busy"
        ),
        figure(
            Frame("Jobs with a dormant GPU", "Now, on the nodes that answer."),
            counted(dormant, _JOBS_ARE_SEEN),
            WHOLE | levels("text", (1, "dormant")),
        ),
        figure(
            Frame("Jobs probably stuck", "Now, on the nodes that answer. Their time is busy, but wasted."),
            counted(stuck, _JOBS_ARE_SEEN),
            WHOLE | levels("text", (1, "stuck")),
        ),
        recorded(width=3),
        cards.idle().span(3),
        jobs.dormant(),
        jobs.stuck().span(3),
        cards.unmeasured(),
        cards.idle_cost(),
        cards.energy("Of the cards alone, in this range.").span(3),
        _states(),
        _dormant_jobs(),
        _stuck_jobs(stuck),
        _models(),
        graph(Frame("Power", "Of the cards that report.", 10, 7), power, "watt").interval("10m"),
        *from_the_hub.panels(),
    ]
    return board("Cluster", str(__doc__), "7d", [], panels)
