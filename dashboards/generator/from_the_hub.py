"""The Cluster dashboard's panels that show a report's table by model and its queue, as the hub works them out."""

from typing import Any

from gpuledger.analysis.hours_by_model import DOWN_UNREAD, PARTS
from gpuledger.documents.model_tables import PART_NAMES
from gpuledger.history.scheduler_records import FREE_PARTS

from dashboards.generator.panels import Frame, graph
from dashboards.generator.queries import CLUSTER
from dashboards.generator.styles import DURATION, WHOLE
from dashboards.generator.tables import Column, listing

_NEEDS = "It needs a hub that Prometheus scrapes"
_WEEK = 'period="7d"'


def _of_hubs(name: str, *matchers: str) -> str:
    """Several hubs on one database all tell the same."""
    return f"max by (cluster, model, part) (gpuledger_hub_{name}{{{', '.join((CLUSTER, *matchers))}}})"


def _hours() -> Any:
    def hours(*matchers: str) -> str:
        return f"sum by (model) ({_of_hubs('gpu_seconds', _WEEK, *matchers)}) / 3600"

    columns = [Column("Installed", hours(), WHOLE)]
    columns += (Column(PART_NAMES[part], hours(f'part="{part}"'), WHOLE) for part in PARTS)
    about = (
        "The parts add up to the installed hours. It is of the 7 days before the range's end, as in `gpuledger report "
        f"--since 7d`, which also has the reasons for drains. A dash means not known. {_NEEDS}."
    )
    return listing(Frame("Where all GPU-hours went in 7 days (hub)", about, 24, 6), {"model": "Model"}, columns)


def _queue() -> Any:
    def wait(statistic: str) -> str:
        chosen = f'statistic="{statistic}"'
        return f"max by (model) ({_of_hubs('wait_seconds', _WEEK, chosen)})"

    columns = [
        Column("Started", f"sum by (model) ({_of_hubs('jobs_started', _WEEK)})", WHOLE),
        Column("Mean wait", wait("mean"), DURATION),
        Column("Median", wait("median"), DURATION),
        Column("90%", wait("p90"), DURATION),
        Column("Waiting now", f"sum by (model) ({_of_hubs('jobs_waiting')})", WHOLE),
    ]
    about = (
        "From when a job was eligible to its start. Of several clusters, it shows the longest waits. "
        f"{_NEEDS}, and that reads Slurm."
    )
    return listing(Frame("The queue in 7 days (hub)", about, 12, 7), {"model": "Model"}, columns)


def _free() -> Any:
    chosen = {PART_NAMES[part]: f'part="{part}", period="1h"' for part in (*FREE_PARTS, DOWN_UNREAD)}
    lines = {name: f"sum({_of_hubs('gpu_seconds', matchers)}) / 3600" for name, matchers in chosen.items()}
    about = f"GPUs that no job held, each point the mean of the hour before it. {_NEEDS}, and that reads Slurm."
    return graph(Frame("Why GPUs were free (hub)", about, 12, 7), lines, "none", stacked=True).interval("10m")


def panels() -> list[Any]:
    return [_hours(), _queue(), _free()]
