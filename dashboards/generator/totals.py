"""The tiles and columns of GPU-hours over a range, from the recording rules."""

from typing import Any

from gpuledger.definitions import wasted
from gpuledger.definitions.idle import MEASURED_STATES, efficiency_promql

from dashboards.generator.panels import Frame, figure
from dashboards.generator.queries import JOULES_PER_KWH, cost, hours, total
from dashboards.generator.styles import NOTHING, SHARE, WHOLE, bar, words
from dashboards.generator.tables import Column, listing, with_totals

DORMANT = "Idle after a long time with no work: 15 minutes, unless the nodes' `dormant_after` says otherwise."
STUCK = "Busy for a long time with little power and no memory traffic, as when a collective call hangs."
EFFICIENCY = "Busy time that was not stuck, as a share of busy and idle time. It says that kernels ran, not how well."
_PRICE = "At the price above, which `gpuledger assets` takes from site.yml."


class Totals:
    def __init__(self, level: str, grain: str, matchers: str) -> None:
        self._seconds, self._dormant, self._stuck, self._energy = (
            f"{level}:gpuledger_{name}:step{grain}"
            for name in ("gpu_seconds", wasted.COUNTER, wasted.STUCK_COUNTER, "energy_joules")
        )
        self._matchers = matchers

    def _hours(self, states: str, by: str = "") -> str:
        return hours(self._seconds, f'{self._matchers}, state=~"{states}"', by)

    def _stuck_hours(self, by: str = "") -> str:
        return f"({hours(self._stuck, self._matchers, by)} or 0 * {hours(self._dormant, self._matchers, by)})"

    def _efficiency(self, by: str = "") -> str:
        measured = f"({self._hours(MEASURED_STATES, by)} > 0)"
        return efficiency_promql(self._hours("busy", by), measured, hours(self._stuck, self._matchers, by))

    def held_hours(self, by: str = "") -> str:
        return self._hours("busy|idle|unmeasured", by)

    def allocated(self, note: str = "") -> Any:
        return figure(Frame("Allocated GPU-hours", "Held by jobs in this range." + note), self.held_hours())

    def idle(self) -> Any:
        return figure(Frame("Idle GPU-hours", "Held with no work running."), self._hours("idle"), colour="idle")

    def dormant(self) -> Any:
        return figure(Frame("Of which dormant", DORMANT), hours(self._dormant, self._matchers), colour="dormant")

    def stuck(self) -> Any:
        return figure(
            Frame("Stuck GPU-hours", STUCK + " They are among the busy hours."), self._stuck_hours(), colour="stuck"
        )

    def unmeasured(self) -> Any:
        about = "Held with no reading, as on an A100's MIG instance. They may have been busy or idle."
        return figure(Frame("Unmeasured GPU-hours", about), self._hours("unmeasured"), colour="unmeasured")

    def efficiency(self) -> Any:
        return figure(Frame("Efficiency", EFFICIENCY), self._efficiency(), SHARE)

    def energy(self, about: str) -> Any:
        return figure(Frame("Energy, kWh", about), f"{total(self._energy, self._matchers)} / {JOULES_PER_KWH}")

    def cost(self) -> Any:
        return _money("Cost", self.held_hours(), "text")

    def idle_cost(self) -> Any:
        return _money("Cost of idle hours", self._hours("idle"), "idle")

    def table(self, frame: Frame, label: str) -> Any:
        dormant, stuck = hours(self._dormant, self._matchers, label), self._stuck_hours(label)
        columns = [
            Column("Wasted h", f"{dormant} + {stuck}", WHOLE | bar("dormant")),
            Column("Dormant h", dormant, WHOLE),
            Column("Stuck h", stuck, WHOLE),
            Column("Idle h", self._hours("idle", label), WHOLE),
            Column("Allocated h", self.held_hours(label), WHOLE),
            Column("Efficiency", self._efficiency(label), SHARE | bar("busy", 1)),
            Column("Unmeasured h", self._hours("unmeasured", label), WHOLE),
            Column("Cost", cost(self.held_hours(label)), WHOLE | {"displayName": "Cost, $currency"}),
            Column("Idle cost", cost(self._hours("idle", label)), WHOLE | {"displayName": "Idle cost, $currency"}),
        ]
        named = [c._replace(query=f'label_replace({c.query}, "{label}", "(none)", "{label}", "")') for c in columns]
        panel = listing(frame, {label: label.capitalize()}, named)
        return with_totals(
            panel, columns, ["Allocated h", "Wasted h", "Dormant h", "Idle h", "Stuck h", "Unmeasured h"]
        )


def _money(title: str, gpu_hours: str, colour: str) -> Any:
    style = WHOLE | words({NOTHING: ("no price set", "unknown")})
    return figure(Frame(f"{title}, $currency", _PRICE), cost(gpu_hours), style, colour)
