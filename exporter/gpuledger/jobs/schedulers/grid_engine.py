"""Grid Engine and its descendants."""

import re

from gpuledger.jobs.cgroups import CgroupLayout
from gpuledger.jobs.procfs import Status
from gpuledger.jobs.schedulers.base import Scheduler, SchedulerRecord, names_in


class GridEngine(Scheduler):
    name = "gridengine"
    daemons = r"sge_shepherd(-\d*)?"
    layouts = (CgroupLayout.of(name, "UGE|AGE", r"(?P<id>\d+\.\d+)"),)

    def id_below(self, daemon: Status, top: Status) -> str | None:
        title = re.match(r"\S*sge_shepherd-(\d+)", " ".join(self.procfs.details(daemon).argv), re.ASCII)
        job, task = (
            title[1] if title else self.variable(top, "JOB_ID", r"\d+"),
            self.variable(top, "SGE_TASK_ID", r"\d+"),
        )
        return f"{job}.{task}" if job and task else job

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        # Each site names its own resource, and its values.
        granted = (
            value for name, value in variables.items() if re.fullmatch(r"SGE_HGR_(?!TASK_).*(?i:gpu|cuda).*", name)
        )
        return SchedulerRecord(
            None, variables.get("SGE_ACCOUNT"), variables.get("QUEUE"), gpus=names_in(" ".join(granted))
        )
