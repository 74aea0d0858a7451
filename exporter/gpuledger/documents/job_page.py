"""One job, or one measured program, as a page."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from gpuledger.analysis.diagnosis.wording import cores
from gpuledger.common import units
from gpuledger.common.units import Column
from gpuledger.documents import charts, diagnosis_sentences, run_sentences, time_axis
from gpuledger.documents.report_sentences import held_shares
from gpuledger.inputs.times import Clock, Period

Job = Mapping[str, Any]
_MOST_CHARTS = 16
_SHORT_SECONDS = 600
"""A shorter job's axis counts from its start, since the clock's minutes would say little."""
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120)


def render(job: Job, clock: Clock) -> str:
    """`job` is what `gpuledger job` or `gpuledger measure` gives as JSON."""
    is_measured, rows = "command" in job, job["rows"]
    if len(job.get("runs", ())) > 1:
        rows = [row | {"gpu": f"{row['gpu']}, run {row['run']}"} for row in rows]
    drawn = rows if len(rows) <= _MOST_CHARTS else sorted(rows, key=lambda row: row["busy_hours"])[:_MOST_CHARTS]
    about = [job.get(key) for key in ("period", "user", "account", "partition", "cluster")]
    return charts.render(
        "job.j2",
        title=(job.get("app") or job["command"][0]) if is_measured else f"Job {job['job']}",
        about=" · ".join(filter(None, about)),
        command=run_sentences.command(job) if is_measured else job["app"],
        overview=run_sentences.overview(job) if is_measured else "",
        simulated=job.get("simulated"),
        notes=[note["text"] for note in job.get("notes", ())],
        tiles=list(tiles(job)),
        causes=[cause | {"text": diagnosis_sentences.headline(cause)} for cause in job.get("diagnosis", ())],
        findings=diagnosis_sentences.other_findings(job) if rows else [],
        activity={row["gpu"]: activity(row["activity"], job, clock) for row in drawn},
        columns=[Column("gpu", "GPU"), Column("model", "Model"), *run_sentences.figures(rows)],
        rows=rows,
        host=job.get("host") and diagnosis_sentences.host_sentence(job["host"]),
    )


def tiles(job: Job) -> Iterator[tuple[str, str, str]]:
    """Each one's name, its figure, and what that is a part of."""
    if job["rows"]:
        if job["efficiency"] is not None:
            yield "GPU busy", held_shares(job)["busy"], f"of {run_sentences.hours(job['allocated_hours'])} of GPU time"
        if job["peak_memory_bytes"]:
            yield "GPU memory", units.size(job["peak_memory_bytes"]), "at its peak"
        if job["energy_kwh"]:
            yield "GPU energy", run_sentences.energy(job["energy_kwh"]), ""
    if host := job.get("host"):
        if host["cores_busy"] is not None:
            yield "Cores busy", f"{host['cores_busy']:.1f}", f"of {cores(host['cores'])}" if host["cores"] else ""
        if host["peak_memory_bytes"]:
            limit = f", of {units.size(host['memory_limit_bytes'])}" if host["memory_limit_bytes"] else ""
            yield "Host memory", units.size(host["peak_memory_bytes"]), f"at its peak{limit}"


def activity(shares: Sequence[float | None], job: Job, clock: Clock) -> dict[str, Any]:
    columns = [{"unmeasured": 100} if s is None else {"busy": 100 * s, "idle": 100 * (1 - s)} for s in shares]
    chart = {"axis": charts.axis(100, "{:.0f}%".format), "columns": columns}
    life = Period(*(datetime.fromisoformat(job[edge]).timestamp() for edge in ("since", "until")))
    if (seconds := job.get("elapsed_seconds", life.seconds) or 1) >= _SHORT_SECONDS:
        return chart | {"labels": time_axis.labels(life, clock, 4), "wide_labels": time_axis.labels(life, clock, 8)}
    step = next(step for step in _TICK_SECONDS if seconds / step <= 5)
    unit, name = (60, "min") if step >= 60 else (1, "s")
    return chart | {
        "labels": [(n * step / seconds, f"{n * step / unit:g} {name}") for n in range(int(seconds / step) + 1)]
    }
