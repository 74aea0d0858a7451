"""Who leaves GPUs idle or stuck, and is it getting better?"""

from typing import Any

from grafana_foundation_sdk.models.dashboard import VariableOption

from dashboards.generator.boards import Board, board, choice, computed
from dashboards.generator.completeness import readings, recorded
from dashboards.generator.panels import Frame, figure
from dashboards.generator.periods import calendar
from dashboards.generator.queries import CLUSTER, counted, labelled
from dashboards.generator.totals import Totals

_CHOSEN = f'{CLUSTER}, account=~"$account"'
_WASTE = "Waste is dormant and stuck time. A job at 85% has idle hours but no dormant ones."
_LAG = " Ranges over 2 days are summed from hours, and over 45 days from days, so they end up to that much earlier."


def _grain() -> Any:
    """Picks the roll-up that suits the range."""
    limits = {"1m": "<= 2", "1h": "> 2 <= 45", "1d": "> 45"}
    tests = (f"{labelled('vector($__range_s)', 'grain', name)} / 86400 {limit}" for name, limit in limits.items())
    return computed("grain", " or ".join(tests), "grain").current(VariableOption(True, "1h", "1h"))


def build() -> Board:
    totals = Totals("user", "$grain", _CHOSEN)
    panels = [
        readings(),
        figure(
            Frame("Users", "Who held a GPU in this range."),
            counted(f"{totals.held_hours('user')} > 0", totals.held_hours()),
        ),
        totals.allocated(_LAG),
        totals.efficiency(),
        totals.cost(),
        totals.energy("The jobs' share of the cards' energy."),
        recorded("$grain"),
        totals.idle(),
        totals.dormant(),
        totals.stuck(),
        totals.idle_cost(),
        totals.unmeasured(),
        totals.table(Frame("Users by wasted hours", _WASTE + _LAG, 24, 12), "user"),
        calendar("week", _CHOSEN),
        calendar("month", _CHOSEN),
        totals.table(Frame("Accounts", "The scheduler's accounts or projects.", 24, 8), "account"),
        totals.table(Frame("Partitions", "Of the accounts chosen above.", 24, 7), "partition"),
    ]
    listed = f"label_values(account:gpuledger_dormant_seconds:step1m{{{CLUSTER}}}, account)"
    return board("Users", str(__doc__), "30d", [choice("account", "Account", listed, with_all=True), _grain()], panels)
