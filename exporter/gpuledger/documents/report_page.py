"""A report as one page that needs nothing else, to read or to print."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from gpuledger.analysis.report_notes import SIMULATED, on_stuck
from gpuledger.common import units
from gpuledger.common.text import counted
from gpuledger.common.units import Column
from gpuledger.documents import charts, model_tables, policy_sentences, report_columns, report_sentences, time_axis
from gpuledger.history.periods import united
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period
from gpuledger.ledger.accounts import HELD_STATES

Report = Mapping[str, Any]
_STATES = {
    "busy": "busy",
    "idle": "held and idle",
    "unmeasured": "held, unmeasured",
    "others": "held by other jobs",
    "stray": "in use, not held",
    "free": "free",
    "unknown": "unknown",
    "unrecorded": "no record",
}
_CHANGES = {
    "previous_efficiency": "Efficiency before",
    "efficiency": "Efficiency now",
    "previous_dormant_hours_per_day": "Dormant a day, before",
    "dormant_hours_per_day": "Dormant a day, now",
    "previous_wasted_hours_per_day": "Wasted a day, before",
    "wasted_hours_per_day": "Wasted a day, now",
}
_COSTS = ("cost", "idle_cost", "energy_kwh", "energy_cost", "co2_kg")
_RANKED = 10
_UNITS = ((DAY, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


class Tile(NamedTuple):
    name: str
    value: str
    below: str
    colour: str = ""


def render(report: Report, period: Period, clock: Clock) -> str:
    gpus = report["selection"] or report["capacity"]
    told = SIMULATED, on_stuck(report["total"]["stuck_hours"]), report["no_comparison"]
    return charts.render(
        "report.j2",
        title="Where the GPU-hours went",
        report=report,
        scope=_scope(report),
        simulated=SIMULATED if report["simulated"] else "",
        summary=report_sentences.summary(report),
        notes=[note for note in report["notes"] if note not in told],
        tiles=_tiles(report, gpus),
        installed=_installed(report["total"], gpus),
        trend=_trend(report, gpus, period, clock),
        jobs=_distribution(report["charts"]["jobs_by_efficiency"]),
        hours=_distribution(report["charts"]["hours_by_efficiency"]),
        rankings=[_ranking(report["charts"][key], key) for key in ("user", "app")],
        tables=_tables(report),
        model_tables=model_tables.tables(report),
        policy=list(policy_sentences.of_summary(report["policy"])),
        differences=model_tables.differences(report),
        rows=report_columns.rows_and_total(report),
        sentences=report_sentences,
        has_stuck_time=report_columns.has_stuck_time(report),
    )


def _scope(report: Report) -> str:
    jobs = f"{counted(report['total']['jobs'], 'job')} of {counted(report['users'], 'user')}"
    if report["filters"] and not report["selection"]:
        return f"{jobs}, in a cluster of {counted(report['capacity']['gpus'], 'GPU')}"
    return f"{jobs} on {counted((report['selection'] or report['capacity'])['gpus'], 'GPU')}"


def _tiles(report: Report, gpus: Report) -> list[Tile]:
    total, whose = report["total"], ", whole cluster" if report["filters"] and not report["selection"] else ""
    write, held = report_columns.amounts_like([total["allocated_hours"]]), total["allocated_hours"]
    shares = report_sentences.held_shares(total)
    observed = f"{units.share_at_least(gpus['observed_share'])} observed"
    energy, carbon = total["energy_kwh"], f"; {units.amount(total['co2_kg'])} kg CO2" if total.get("co2_kg") else ""
    return [
        Tile(
            f"Installed{whose}",
            units.amount(gpus["installed_hours"]),
            f"on record; {observed}" if gpus["unrecorded_hours"] else observed,
        ),
        Tile("Allocated", write(held), f"{report_sentences.share(held, gpus['installed_hours'])} of installed"),
        *(
            Tile(state.capitalize(), write(total[f"{state}_hours"]), f"{share} of allocated", state)
            for state, share in shares.items()
        ),
        *(
            Tile(
                part.capitalize(),
                write(hours),
                f"part of {state}; {report_sentences.share(hours, held)} of allocated",
                part,
            )
            for part, state in (("dormant", "idle"), ("stuck", "busy"))
            if (hours := total[f"{part}_hours"]) or part == "dormant"
        ),
        *([] if energy is None else [Tile("Energy, kWh", units.amount(energy), f"of these jobs{carbon}")]),
    ]


def _installed(total: Report, gpus: Report) -> list[tuple[str, float, str]]:
    """The parts of the installed hours: each one's colour, share and legend."""
    hours = {state: total[f"{state}_hours"] for state in HELD_STATES}
    others = gpus["allocated_hours"] - total["allocated_hours"]
    hours["others"] = others if others > 0.001 * gpus["allocated_hours"] else 0
    hours |= {state: gpus[f"{state}_hours"] for state in ("stray", "free", "unknown")}
    whole = sum(hours.values())
    return [
        (state, hours[state] / whole, f"{share} {_STATES[state]}")
        for state, share in units.percents(hours).items()
        if hours[state] > 1e-6 * whole
    ]


def _trend(report: Report, gpus: Report, period: Period, clock: Clock) -> dict[str, Any]:
    steps = report["charts"]["steps"]
    length, is_of_gpus = period.seconds / len(steps), "free" in steps[0]
    columns = [{state: seconds / length for state, seconds in step.items()} for step in steps]
    gaps = [tuple(datetime.fromisoformat(gap[edge]).timestamp() for edge in Period._fields) for gap in report["gaps"]]
    if is_of_gpus and (gpus["unrecorded_hours"] or gaps):
        for column in columns:
            lacking = gpus["gpus"] - sum(column.values())
            column["unrecorded"] = lacking if lacking > 0.01 else 0
    bands = [] if is_of_gpus else united((since, until) for since, until in gaps)
    legend = {state: name for state, name in _STATES.items() if any(column.get(state, 0) > 0 for column in columns)}
    return charts.stacks(columns, []) | {
        "title": "GPUs in each state" if is_of_gpus else "GPUs that these jobs held",
        "unit": f"GPUs; a bar is the mean of {_roughly(length)}",
        "labels": time_axis.labels(period, clock, 4),
        "wide_labels": time_axis.labels(period, clock, 8),
        "bands": [((band.since - period.since) / period.seconds, band.seconds / period.seconds) for band in bands],
        "legend": legend | ({"unrecorded": "a gap in some node's records"} if bands else {}),
    }


def _roughly(seconds: float) -> str:
    unit, name = next((pair for pair in _UNITS if seconds >= 0.95 * pair[0]), _UNITS[-1])
    count = round(seconds / unit)
    return ("" if abs(count * unit - seconds) < 0.5 else "about ") + counted(count, name)


def _distribution(amounts: Sequence[float]) -> dict[str, Any]:
    columns = [{"idle" if band < len(amounts) / 2 else "busy": amount} for band, amount in enumerate(amounts)]
    chart = charts.stacks(columns, []) | {"labels": [(fifth / 5, f"{fifth / 5:.0%}") for fifth in range(6)]}
    if all(isinstance(amount, int) for amount in amounts):  # there is no half job
        chart["axis"] = charts.axis(max(4, *amounts))
    return chart


def _ranking(rows: Sequence[Report], key: str) -> dict[str, Any]:
    ran = [row for row in rows if row["allocated_hours"]]
    top = ran[:_RANKED]
    return {
        "key": key,
        "heading": report_columns.HEADINGS[key],
        "rows": [{**row, "bar": _bar(row)} for row in top],
        "legend": _bar_legend(ran),
        "count": len(ran),
        "longest": max(row["allocated_hours"] for row in top),
        "write": report_columns.amounts_like(
            [*(row["allocated_hours"] for row in top), sum(row["allocated_hours"] for row in ran)]
        ),
    }


def _bar(row: Report) -> dict[str, float]:
    """The waste comes first. The parts add up to the allocated hours."""
    dormant, stuck = row["dormant_hours"], row["stuck_hours"]
    rest = {"idle": row["idle_hours"] - dormant, "busy": row["busy_hours"] - stuck}
    return {"dormant": dormant, "stuck": stuck, **rest, "unmeasured": row["unmeasured_hours"]}


def _bar_legend(rows: Sequence[Report]) -> dict[str, str]:
    stuck, unmeasured = ({s: s} if any(row[f"{s}_hours"] for row in rows) else {} for s in ("stuck", "unmeasured"))
    busy = "other busy time" if stuck else "busy"
    return {"dormant": "dormant", **stuck, "idle": "other idle time", "busy": busy, **unmeasured}


def _tables(report: Report) -> dict[str, list[Column]]:
    """All of a row's figures would not fit across a page. A table that has no figures is empty."""
    columns = {column.key: column for column in report_columns.columns(report)}
    names = [column for column in columns.values() if not column.number]
    changes = [columns[key]._replace(heading=heading) for key, heading in _CHANGES.items() if key in columns]
    has_rates = any(rate is not None for rate in report["rates"].values()) or bool(report["prices"])
    costs = [columns[key] for key in _COSTS if key in columns and has_rates]
    apart = {*(_CHANGES.keys() - {"efficiency"}), *(column.key for column in costs)}
    return {
        "hours": [column for key, column in columns.items() if key not in apart],
        "changes": names + changes if len(changes) > 1 else [],
        "costs": [
            *(names[:2] if report["by"] == "job" else names),
            columns["allocated_hours"]._replace(heading="GPU-hours"),
            *costs,
        ]
        if costs
        else [],
    }
