"""How does one person use the GPUs?"""

from dashboards.generator.boards import Board, board, choice
from dashboards.generator.panels import Frame, figure, graph, listing, origin
from dashboards.generator.queries import CLUSTER, JOULES_PER_KWH, efficiency, hours, job_columns, per_second, total

_USER = f'{CLUSTER}, user="$user"'
_SECONDS, _DORMANT = (f"user:gpuledger_{name}_seconds:step1m" for name in ("gpu", "dormant"))


def build() -> Board:
    busy, idle, unmeasured = (per_second(_SECONDS, f'{_USER}, state="{s}"') for s in ("busy", "idle", "unmeasured"))
    dormant = per_second(_DORMANT, _USER)
    trend = {"busy": busy, "idle": f"clamp_min({idle} - {dormant}, 0)", "dormant": dormant, "unmeasured": unmeasured}
    energy = f"{total('user:gpuledger_energy_joules:step1m', _USER)} / {JOULES_PER_KWH}"
    job = "cluster, jobid"
    apps = f"topk by ({job}) (1, last_over_time(gpuledger_job_info{{{_USER}}}[$__range]))"
    jobs = [c._replace(query=f"{c.query} * on ({job}) group_left (app) {apps}") for c in job_columns(_USER, job)]
    panels = [
        figure(Frame("Allocated GPU-hours", "In this range.", 5), hours(_SECONDS, _USER)),
        figure(Frame("Efficiency", "Busy, of busy and idle.", 4), efficiency(_SECONDS, _USER), "percentunit", "busy"),
        figure(
            Frame("Idle GPU-hours", "Held with no work running.", 4),
            hours(_SECONDS, f'{_USER}, state="idle"'),
            colour="idle",
        ),
        figure(
            Frame("Of which dormant", "Idle after 15 minutes with no work.", 4),
            hours(_DORMANT, _USER),
            colour="dormant",
        ),
        figure(Frame("Energy, kWh", "The user's share of the cards' energy.", 4), energy),
        origin(3),
        graph(
            Frame("GPUs held by $user", "Dormant time is shown apart from the rest of idle.", 24, 8),
            trend,
            "none",
            stacked=True,
        ).interval("10m"),
        listing(
            Frame("Jobs", "Each job seen in this range, over its whole life.", 24, 11),
            {"jobid": "Job", "app": "Application"},
            jobs,
        ),
    ]
    users = choice("user", "User", f"label_values(gpuledger_user_first_seen_timestamp_seconds{{{CLUSTER}}}, user)")
    return board("User", str(__doc__), "7d", [users], panels)
