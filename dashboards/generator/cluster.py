"""Where do the cluster's GPU-hours go?"""

from gpuledger.common.units import STATE_COLOURS
from gpuledger.definitions import wasted
from grafana_foundation_sdk.builders.dashboard import TextBoxVariable
from grafana_foundation_sdk.models.dashboard import VariableOption

from dashboards.generator.boards import Board, board
from dashboards.generator.panels import HOURS, SHARE, Column, Frame, bar, figure, graph, listing, origin
from dashboards.generator.queries import CLUSTER, HELD, JOULES_PER_KWH, hours, per_second, total

_SECONDS = "cluster:gpuledger_gpu_seconds:step1m"


def _now(states: str) -> str:
    return f"sum(avg_over_time({_SECONDS}{{{CLUSTER}, {states}}}[5m])) / 60"


def _share(states: str, by: str = "") -> str:
    return f"{total(_SECONDS, f'{CLUSTER}, {states}', by)} / ({total(_SECONDS, CLUSTER, by)} > 0)"


def _idle_jobs() -> list[Column]:
    job = "cluster, jobid, user"
    dormant = f"gpuledger_job_{wasted.COUNTER}_total{{{CLUSTER}}}"
    still = f"increase({dormant}[5m]) > 0 and gpuledger_job_quiet_seconds{{{CLUSTER}}}"
    worst = f"topk(20, sum by ({job}) ({dormant} and {still}))"
    return [
        Column("Dormant h", f"{worst} / 3600", {"unit": "none", "decimals": 1} | bar("dormant")),
        Column("Idle GPUs", f"count by ({job}) ({still}) and {worst}", HOURS),
        Column("Of", f"count by ({job}) (gpuledger_job_gpu_info{{{CLUSTER}}}) and {worst}", HOURS),
        Column("For", f"max by ({job}) (gpuledger_job_quiet_seconds{{{CLUSTER}}}) and {worst}", {"unit": "s"}),
    ]


def build() -> Board:
    busy, idle = 'state="busy"', hours(_SECONDS, f'{CLUSTER}, state="idle"')
    dormant = hours("model:gpuledger_dormant_seconds:step1m", CLUSTER)
    energy = f"{total('cluster:gpuledger_energy_joules:step1m', CLUSTER)} / {JOULES_PER_KWH}"
    states = {state: per_second(_SECONDS, f'{CLUSTER}, state="{state}"') for state in STATE_COLOURS}
    meanings = (
        "Held by a job: busy, idle, or unmeasured (no reading). "
        "Held by nobody: stray (it works), free, or unknown (no reading)."
    )
    models = [
        Column("Installed h", hours(_SECONDS, CLUSTER, "model"), HOURS | {"custom.width": 105}),
        Column("Allocated", _share(HELD, "model"), SHARE | bar("idle", 1)),
        Column("Busy", _share(busy, "model"), SHARE | bar("busy", 1)),
    ]
    price = TextBoxVariable("price").label("Price per GPU-hour").default_value("2")
    panels = [
        figure(Frame("GPUs installed", "On the nodes that answer now.", 3), f"count(gpuledger_gpu_up{{{CLUSTER}}})"),
        figure(
            Frame("Allocated now", "GPUs held by jobs, over the last 5 minutes.", 3), _now(HELD), "none", decimals=1
        ),
        figure(Frame("Busy now", "GPUs at work, over the last 5 minutes.", 3), _now(busy), "none", "busy", 1),
        figure(Frame("Idle GPU-hours", "Held with no work running, in this range.", 3), idle, colour="idle"),
        figure(Frame("Of which dormant", "Idle after 15 minutes with no work.", 3), dormant, colour="dormant"),
        figure(Frame("Cost of idle hours", "At the price above.", 3), f"{idle} * $price", colour="idle"),
        figure(Frame("Energy, kWh", "Of the cards alone, in this range.", 3), energy),
        origin(3),
        graph(Frame("GPUs in each state", meanings, 24, 10), states, "none", stacked=True).interval("10m"),
        listing(
            Frame("Worst idle jobs now", "Running jobs with a dormant GPU.", 13, 7),
            {"jobid": "Job", "user": "User"},
            _idle_jobs(),
            "No job has a dormant GPU.",
        ),
        listing(
            Frame("Demand by GPU model", "Shares of the installed hours in this range.", 11, 7),
            {"model": "Model"},
            models,
        ),
        graph(
            Frame("Power", "Of all cards.", 24, 6),
            {"All cards": per_second("cluster:gpuledger_energy_joules:step1m", CLUSTER)},
            "watt",
        ).interval("10m"),
    ]
    return board("Cluster", str(__doc__), "7d", [price.current(VariableOption(True, "2", "2"))], panels)
