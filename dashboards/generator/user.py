"""How does one person use the GPUs?"""

from typing import Any

from gpuledger.definitions.idle import MEASURED_STATES, efficiency_promql

from dashboards.generator import host, job_states
from dashboards.generator.boards import Board, board, choice
from dashboards.generator.completeness import readings, recorded
from dashboards.generator.panels import Frame, graph
from dashboards.generator.queries import CLUSTER, JOULES_PER_KWH, NODE, last, rate
from dashboards.generator.styles import BYTES, COLOURED_TEXT, DATE, SHARE, TENTHS, bar, fixed, words
from dashboards.generator.tables import Column, listing, with_totals
from dashboards.generator.totals import Totals

_USER = f'{CLUSTER}, user="$user"'
_JOB = "cluster, jobid"
_STUCK, _DORMANT, _RUNNING, _SILENT = range(1, 5)
_UNFINISHED = {
    _STUCK: ("probably stuck", "stuck"),
    _DORMANT: ("has a dormant GPU", "dormant"),
    _RUNNING: ("running", "text"),
    _SILENT: ("not known", "unknown"),
}


def _gained(name: str, states: str = "") -> str:
    """What a job's counter gained in the range. It ends a minute early, as the rules' steps do on average."""
    series = f'gpuledger_job_{name}_total{{{_USER}, state=~"{states}"}}'
    final, lowest = (f"{end}_over_time({series}[$__range] offset 1m)" for end in ("last", "min"))
    older = f"{last('job_start_timestamp_seconds', _USER)} < time() - $__range_s - 60"
    return f"sum by ({_JOB}) ({final} - ({lowest} and on ({NODE}, jobid) {older}) or {final})"


def _jobs() -> Any:
    start, end = (last(f"job_{edge}_timestamp_seconds", _USER) for edge in ("start", "end"))
    ended = (
        f"{_STUCK} * group by ({_JOB}) ({job_states.stuck(_USER)})",
        f"{_DORMANT} * group by ({_JOB}) ({job_states.dormant(_USER)})",
        f"{_RUNNING} * group by ({_JOB}) (gpuledger_job_gpu_info{{{_USER}}})",
        f"1000 * max by ({_JOB}) ({end})",
        f"{_SILENT} * group by ({_JOB}) ({start})",
    )
    app = f"topk by ({_JOB}) (1, {last('job_info', _USER)})"
    measured = f"({_gained('gpu_seconds', MEASURED_STATES)} > 0)"
    held = _gained("gpu_seconds", ".+")
    efficiency = efficiency_promql(_gained("gpu_seconds", "busy"), measured, _gained("stuck_seconds"))
    peak = f"max by ({_JOB}) ({last('job_memory_peak_bytes', _USER)})"
    columns = [
        Column("Started", f"1000 * min by ({_JOB}) ({start}) * on ({_JOB}) group_left (app) {app}", DATE),
        Column("Ended", " or ".join(ended), DATE | COLOURED_TEXT | words(_UNFINISHED) | {"color": fixed("text")}),
        Column("Allocated h", f"{held} / 3600 or 0 * group by ({_JOB}) ({start})", TENTHS),
        Column("Dormant h", f"{_gained('dormant_seconds')} / 3600", TENTHS | bar("dormant")),
        Column("Stuck h", f"{_gained('stuck_seconds')} / 3600 or 0 * {measured}", TENTHS),
        Column("Efficiency", efficiency, SHARE | bar("held", 1)),
        Column("SM activity", f"{_gained('sm_active_seconds')} / {measured}", SHARE),
        Column("Peak GPU memory", peak, BYTES),
        *host.columns(_USER, _JOB),
        Column("kWh", f"{_gained('energy_joules')} / {JOULES_PER_KWH}", TENTHS),
    ]
    about = (
        "The part of each job that lies in this range, newest first. The peaks and the CPU use are of its whole life. "
        "After a gap in the records the total can differ from the tiles'."
    )
    panel = listing(Frame("Jobs", about, 24, 13), {"jobid": "Job", "app": "Application"}, columns)
    return with_totals(panel, columns, ["Allocated h", "Dormant h", "Stuck h", "kWh"])


def _held_over_time() -> Any:
    """From the counters, since a recorded step that catches up on missed scrapes would show as more GPUs."""
    busy, idle, unmeasured = (
        "sum" + rate(f'gpuledger_user_gpu_seconds_total{{{_USER}, state="{state}"}}')
        for state in ("busy", "idle", "unmeasured")
    )
    dormant = "sum" + rate(f"gpuledger_user_dormant_seconds_total{{{_USER}}}")
    stuck = f"(sum{rate(f'gpuledger_user_stuck_seconds_total{{{_USER}}}')} or 0 * {busy})"
    lines = {
        "busy": f"clamp_min({busy} - {stuck}, 0)",
        "stuck": stuck,
        "idle": f"clamp_min({idle} - {dormant}, 0)",
        "dormant": dormant,
        "unmeasured": unmeasured,
    }
    frame = Frame("GPUs held by $user", "Stuck time is shown apart from busy, and dormant apart from idle.", 24, 7)
    return graph(frame, lines, "none", stacked=True).interval("10m")


def build() -> Board:
    totals = Totals("user", "1m", _USER)
    panels = [
        readings(width=8),
        totals.allocated(),
        totals.efficiency(),
        totals.cost(),
        totals.energy("The user's share of the cards' energy."),
        recorded(),
        totals.idle(),
        totals.dormant(),
        totals.stuck(),
        totals.idle_cost(),
        totals.unmeasured(),
        _held_over_time(),
        _jobs(),
    ]
    users = choice("user", "User", f"label_values(gpuledger_user_first_seen_timestamp_seconds{{{CLUSTER}}}, user)")
    return board("User", str(__doc__), "7d", [users], panels)
