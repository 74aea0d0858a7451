"""GPU-hours by calendar week and month, in UTC. A subquery steps through the days and labels each with its period."""

from typing import Any

from dashboards.generator.panels import Frame
from dashboards.generator.queries import CLUSTER, labelled, rewritten
from dashboards.generator.tables import bars

_SPANS = {"week": "91d", "month": "366d"}
_MAY_LACK_HOURS = 1
"""A restart of Prometheus can move an hourly roll-up."""


def _name_of_today(period: str) -> str:
    """One series, labelled with the month or with the week's Monday."""
    day = "time() - (day_of_week() + 6) % 7 * 86400" if period == "week" else ""
    number = f"year({day}) % 100 * 100 + month({day})"
    number, name = (f"({number}) * 100 + day_of_month({day})", "20$1-$2-$3") if day else (number, "20$1-$2")
    return rewritten(f'count_values("{period}", {number})', period, "(..)(..)(.*)", name)


def _over_days(function: str, period: str, daily: str) -> str:
    return f"{function}_over_time(({_name_of_today(period)} * on () group_left () ({daily}))[{_SPANS[period]}:1d])"


def _periods(period: str) -> str:
    """A 1 for each period since the first record, whose label `shown` also says if hours are missing."""
    hourly = f'cluster:gpuledger_gpu_seconds:step1h{{{CLUSTER}, state="busy"}}'
    daily = f"max(count_over_time({hourly}[1d] offset -1d)) or 0 * group(last_over_time({hourly}[366d]))"
    recorded = _over_days("sum", period, daily)
    length = "168" if period == "week" else _over_days("max", period, "24 * days_in_month()")
    cases = (
        labelled(f"({recorded} == 0) + 1", "note", " (no data)"),
        labelled(f"({recorded} < {length} - {_MAY_LACK_HOURS}) ^ 0", "note", " (partial)"),
        f"{recorded} ^ 0",
    )
    return f'label_join({f" or on ({period}) ".join(cases)}, "shown", "", "{period}", "note")'


def calendar(period: str, matchers: str) -> Any:
    def hours(rule: str, state: str = "") -> str:
        one_day = f"sum(sum_over_time(account:gpuledger_{rule}:step1h{{{matchers}{state}}}[1d] offset -1d))"
        return f"{_over_days('sum', period, f'{one_day} or vector(0)')} / 3600"

    busy, idle, unmeasured = (hours("gpu_seconds", f', state="{state}"') for state in ("busy", "idle", "unmeasured"))
    dormant, stuck = hours("dormant_seconds"), hours("stuck_seconds")
    parts = {
        "busy": f"clamp_min({busy} - {stuck}, 0)",
        "stuck": stuck,
        "idle": f"clamp_min({idle} - {dormant}, 0)",
        "dormant": dormant,
        "unmeasured": unmeasured,
    }
    about = (
        f"In UTC, whatever the length of the range above. A {period} is partial while it lasts, or if hours of it "
        "were not recorded. Stuck hours are shown apart from busy, and dormant apart from idle."
    )
    queries = {name: f"({part}) * on ({period}) group_left (shown) {_periods(period)}" for name, part in parts.items()}
    return bars(Frame(f"GPU-hours by {period}", about, 12, 9), "shown", queries)
