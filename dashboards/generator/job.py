"""How does one job use its GPUs, on all its nodes?"""

from dashboards.generator.boards import Board, board, choice
from dashboards.generator.panels import Frame, figure, graph, listing, origin
from dashboards.generator.queries import CLUSTER, JOULES_PER_KWH, job_columns, job_efficiency, job_total, rate

_JOB = f'{CLUSTER}, user=~"$user", jobid="$jobid"'
_LEGEND = "{{instance}} GPU {{gpu}} {{mig}}"
_DEVICE = "instance, gpu, mig"


def _rate(name: str, state: str = "") -> str:
    return f"sum by ({_DEVICE}) " + rate(f"gpuledger_job_{name}_total{{{_JOB}{state}}}")


def build() -> Board:
    busy, measured = ', state="busy"', ', state=~"busy|idle"'
    held = f"last_over_time(gpuledger_job_gpu_seconds_total{{{_JOB}{busy}}}[$__range])"
    device = f"user, {_DEVICE}"
    memory = f"sum by ({_DEVICE}) (gpuledger_job_memory_used_bytes{{{_JOB}}})"
    activity = f"{_rate('gpu_seconds', busy)} / ({_rate('gpu_seconds', measured)} > 0)"
    # A requeued job may have had other GPUs in each run.
    at_once = f"max_over_time(count(gpuledger_job_gpu_info{{{_JOB}}})[$__range:1m]) or count({held})"
    other_work = f"last_over_time(gpuledger_job_other_work_timestamp_seconds{{{_JOB}}}[$__range])"
    used = f"clamp_max(sum(({other_work} or ignoring (state) {held}) > bool 0), scalar({at_once}))"
    panels = [
        figure(Frame("GPUs held", "The most at once, on all nodes.", 3), at_once),
        figure(Frame("Ever used", "GPUs on which it worked, or may have.", 3), used),
        figure(
            Frame("GPU-hours", "Over its whole life.", 3),
            job_total("gpu_seconds", _JOB) + " / 3600",
            "none",
            decimals=1,
        ),
        figure(Frame("Efficiency", "Busy, of busy and idle.", 4), job_efficiency(_JOB), "percentunit", "busy"),
        figure(
            Frame("Dormant GPU-hours", "Idle after 15 minutes with no work.", 4),
            job_total("dormant_seconds", _JOB) + " / 3600",
            "none",
            "dormant",
            1,
        ),
        figure(
            Frame("Energy, kWh", "Its share of the cards' energy.", 4),
            f"{job_total('energy_joules', _JOB)} / {JOULES_PER_KWH}",
            "none",
            decimals=1,
        ),
        origin(3),
        listing(
            Frame("GPUs of job $jobid", "Over its whole life.", 24, 7),
            {"user": "User", "instance": "Node", "gpu": "GPU"},
            job_columns(_JOB, device),
        ),
        graph(Frame("Activity", "Share of time in which it worked.", 24, 7), {_LEGEND: activity}, "percentunit")
        .max(1)
        .interval("1m"),
        graph(Frame("Memory", "Of its processes.", 12, 7), {_LEGEND: memory}, "bytes"),
        graph(Frame("Power", "Its share of each card's.", 12, 7), {_LEGEND: _rate("energy_joules")}, "watt").interval(
            "1m"
        ),
    ]
    seen = f'last_over_time(gpuledger_job_info{{{CLUSTER}, user=~"$user"}}[$__range])'
    variables = [
        choice("user", "User", f"label_values(gpuledger_job_info{{{CLUSTER}}}, user)", with_all=True),
        choice("jobid", "Job", f"query_result(group by (jobid) ({seen}))").regex('/jobid="(.+)"/'),
    ]
    return board("Job", str(__doc__), "24h", variables, panels)
