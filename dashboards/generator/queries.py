"""Pieces of PromQL that several dashboards use."""

from gpuledger.definitions.idle import MEASURED_STATES

from dashboards.generator.panels import HOURS, SHARE, Column, bar

CLUSTER = 'cluster=~"$cluster"'
HELD = 'state=~"busy|idle|unmeasured"'
JOULES_PER_KWH = 3_600_000


def total(rule: str, matchers: str, by: str = "") -> str:
    """A recorded step, summed over the dashboard's range."""
    return f"sum by ({by}) (sum_over_time({rule}{{{matchers}}}[$__range]))"


def hours(rule: str, matchers: str, by: str = "") -> str:
    return f"{total(rule, matchers, by)} / 3600"


def efficiency(rule: str, matchers: str, by: str = "") -> str:
    busy, measured = (total(rule, f'{matchers}, state=~"{states}"', by) for states in ("busy", MEASURED_STATES))
    return f"{busy} / ({measured} > 0)"


def per_second(rule: str, matchers: str, by: str = "") -> str:
    """For a graph. The window is the graph's step, so the area is right at any range."""
    return f"sum by ({by}) (sum_over_time({rule}{{{matchers}}}[$__interval])) / ($__interval_ms / 1000)"


def rate(selector: str) -> str:
    """Grafana's window is too short where scrapes are rarer than its data source was told."""
    return f"(rate({selector}[$__rate_interval]) or rate({selector}[5m]))"


def usage_columns(level: str, grain: str, matchers: str, by: str) -> list[Column]:
    seconds, dormant = (f"{level}:gpuledger_{name}_seconds:step{grain}" for name in ("gpu", "dormant"))
    return [
        Column("Dormant h", hours(dormant, matchers, by), HOURS | bar("dormant")),
        Column("Idle h", hours(seconds, f'{matchers}, state="idle"', by), HOURS),
        Column("Allocated h", hours(seconds, matchers, by), HOURS),
        Column("Efficiency", efficiency(seconds, matchers, by), SHARE | bar("busy", 1)),
    ]


def job_total(name: str, matchers: str, by: str = "") -> str:
    """Over the whole life of each job that was seen in the range."""
    return f"sum by ({by}) (last_over_time(gpuledger_job_{name}_total{{{matchers}}}[$__range]))"


def job_efficiency(matchers: str, by: str = "") -> str:
    busy, measured = (job_total("gpu_seconds", f'{matchers}, state=~"{s}"', by) for s in ("busy", MEASURED_STATES))
    return f"{busy} / ({measured} > 0)"


def job_columns(matchers: str, by: str) -> list[Column]:
    fine = HOURS | {"unit": "none", "decimals": 1}
    peak = f"max by ({by}) (max_over_time(gpuledger_job_memory_peak_bytes{{{matchers}}}[$__range]))"
    return [
        Column("Dormant h", job_total("dormant_seconds", matchers, by) + " / 3600", fine | bar("dormant")),
        Column("Allocated h", job_total("gpu_seconds", matchers, by) + " / 3600", fine),
        Column("Efficiency", job_efficiency(matchers, by), SHARE | bar("busy", 1)),
        Column("Peak memory", peak, {"unit": "bytes", "decimals": 1}),
        Column("kWh", f"{job_total('energy_joules', matchers, by)} / {JOULES_PER_KWH}", fine),
    ]
