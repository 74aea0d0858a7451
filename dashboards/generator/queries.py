"""Pieces of PromQL that several dashboards use."""

from dashboards.generator.styles import NOTHING

CLUSTER = 'cluster=~"$cluster"'
HELD = 'state=~"busy|idle|unmeasured"'
NODE, CARD, JOB = "cluster, instance", "cluster, instance, gpu", "cluster, jobid, user"
JOULES_PER_KWH = 3_600_000


def labelled(query: str, label: str, text: str) -> str:
    return f'label_replace({query}, "{label}", "{text}", "", "")'


def rewritten(query: str, label: str, pattern: str, text: str) -> str:
    return f'label_replace({query}, "{label}", "{text}", "{label}", "{pattern}")'


def or_else(query: str, label: str, text: str, evidence: str) -> str:
    """For a table. Good news is a row that takes evidence, so that an empty table always means no data."""
    return f"({query}) or on () {labelled(f'{NOTHING} * group({evidence})', label, text)}"


def counted(query: str, evidence: str) -> str:
    """Zero, too, takes evidence."""
    return f"count({query}) or 0 * group({evidence})"


def total(rule: str, matchers: str, by: str = "") -> str:
    """A recorded step, summed over the dashboard's range."""
    return f"sum by ({by}) (sum_over_time({rule}{{{matchers}}}[$__range]))"


def hours(rule: str, matchers: str, by: str = "") -> str:
    return f"{total(rule, matchers, by)} / 3600"


def cost(gpu_hours: str) -> str:
    """`($price + 0)` is valid while the price is empty."""
    return f"{gpu_hours} * ($price + 0) + scalar({NOTHING} * (vector($price + 0) == bool 0))"


def rate(selector: str, window: str = "$__rate_interval") -> str:
    """Grafana's window is too short where scrapes are rarer than its data source was told."""
    return f"(rate({selector}[{window}]) or rate({selector}[10m]))"


def last(name: str, matchers: str) -> str:
    """Each series' last value in the range."""
    return f"last_over_time(gpuledger_{name}{{{matchers}}}[$__range])"
