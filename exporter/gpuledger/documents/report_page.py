"""A report as one page that needs nothing else, to read or to print."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuledger.common import units
from gpuledger.documents import charts, report_columns, time_axis
from gpuledger.inputs.times import Clock, Period


def _distribution(amounts: Sequence[float]) -> dict[str, Any]:
    columns = [{"idle" if band < len(amounts) / 2 else "busy": amount} for band, amount in enumerate(amounts)]
    return charts.stacks(columns, [f"{band / len(amounts):.0%}" for band in range(len(amounts))], 5)


def render(report: Mapping[str, Any], period: Period, clock: Clock) -> str:
    steps = report["charts"]["steps"]
    length = period.seconds / len(steps)
    trend = charts.stacks([{state: seconds / length for state, seconds in step.items()} for step in steps], [])
    trend |= {"labels": time_axis.labels(period, clock, 4), "wide_labels": time_axis.labels(period, clock, 8)}
    return charts.render(
        "report.j2",
        title="Where the GPU-hours went",
        report=report,
        trend=trend,
        jobs=_distribution(report["charts"]["jobs_by_efficiency"]),
        hours=_distribution(report["charts"]["hours_by_efficiency"]),
        columns=report_columns.columns(report),
        rows=report_columns.rows_and_total(report),
        capacity_sentence=report_columns.capacity_sentence(report["capacity"]),
        share=lambda part, whole: units.percent(part / whole if whole else None),
    )
