"""Who leaves GPUs idle, and is it getting better?"""

from typing import Any

from gpuledger.definitions import wasted
from grafana_foundation_sdk.models.dashboard import VariableHide, VariableOption

from dashboards.generator.boards import Board, board, choice
from dashboards.generator.panels import Frame, bars, figure, listing, origin
from dashboards.generator.queries import CLUSTER, efficiency, hours, total, usage_columns

_CHOSEN = f'{CLUSTER}, account=~"$account"'
_SECONDS, _DORMANT = (f"account:gpuledger_{name}_seconds:step$grain" for name in ("gpu", "dormant"))
_LAG = " Ranges over 2 days are summed from hours, and over 45 days from days, so they end up to that much earlier."


def _grain() -> Any:
    """Picks the roll-up that suits the range."""
    limits = {"1m": "<= 2", "1h": "> 2 <= 45", "1d": "> 45"}
    tests = (
        f'label_replace(vector($__range_s), "grain", "{name}", "", "") / 86400 {limit}'
        for name, limit in limits.items()
    )
    variable = choice("grain", "Resolution", f"query_result({' or '.join(tests)})").regex('/grain="(.+)"/')
    return variable.current(VariableOption(True, "1h", "1h")).hide(VariableHide.HIDE_VARIABLE)


def _calendar(label: str, span: str) -> dict[str, str]:
    """Each day's hours, labelled with its month or its week's Monday, in UTC."""
    day = "time() - (day_of_week() + 6) % 7 * 86400" if label == "week" else ""
    number = f"year({day}) % 100 * 100 + month({day})"
    number, name = (f"({number}) * 100 + day_of_month({day})", "20$1-$2-$3") if day else (number, "20$1-$2")
    stamp = f'label_replace(count_values("{label}", {number}), "{label}", "{name}", "{label}", "(..)(..)(.*)")'

    def by_period(rule: str, state: str = "") -> str:
        one_day = f"sum(sum_over_time(account:gpuledger_{rule}:step1h{{{_CHOSEN}{state}}}[1d] offset -1d))"
        return f"sum by ({label}) (sum_over_time(({stamp} * on () group_left () {one_day})[{span}:1d])) / 3600"

    dormant = by_period("dormant_seconds")
    idle = by_period("gpu_seconds", ', state="idle"')
    return {"busy": by_period("gpu_seconds", ', state="busy"'), "idle": f"{idle} - {dormant}", "dormant": dormant}


def build() -> Board:
    users = total(f"user:gpuledger_{wasted.COUNTER}:step$grain", _CHOSEN, "user")
    idle = hours(_SECONDS, f'{_CHOSEN}, state="idle"')
    trend = "Whatever the range above. Dormant hours are shown apart from the rest of the idle ones."
    panels = [
        figure(Frame("Users", "Who held a GPU in this range.", 3), f"count({users})"),
        figure(Frame("Allocated GPU-hours", "Held by jobs." + _LAG, 4), hours(_SECONDS, _CHOSEN)),
        figure(Frame("Idle GPU-hours", "Held with no work running.", 4), idle, colour="idle"),
        figure(
            Frame("Of which dormant", "Idle after 15 minutes with no work.", 5),
            hours(_DORMANT, _CHOSEN),
            colour="dormant",
        ),
        figure(Frame("Efficiency", "Busy, of busy and idle.", 5), efficiency(_SECONDS, _CHOSEN), "percentunit", "busy"),
        origin(3),
        listing(
            Frame("Users by dormant hours", "A job at 85% has idle hours but no dormant ones." + _LAG, 24, 10),
            {"user": "User"},
            usage_columns("user", "$grain", _CHOSEN, "user"),
        ),
        bars(Frame("GPU-hours by week", trend, 12, 8), "week", _calendar("week", "91d")),
        bars(Frame("GPU-hours by month", trend, 12, 8), "month", _calendar("month", "366d")),
        listing(
            Frame("Accounts", "The scheduler's accounts or projects.", 12, 8),
            {"account": "Account"},
            usage_columns("account", "$grain", _CHOSEN, "account"),
        ),
        listing(
            Frame("Partitions", "Of all accounts.", 12, 8),
            {"partition": "Partition"},
            usage_columns("partition", "$grain", CLUSTER, "partition"),
        ),
    ]
    accounts = f"label_values(account:gpuledger_dormant_seconds:step1m{{{CLUSTER}}}, account)"
    return board(
        "Users", str(__doc__), "30d", [choice("account", "Account", accounts, with_all=True), _grain()], panels
    )
