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
        """Only some builds put the job in the shepherd's title. The job itself can change its variables."""
        title = re.match(r"\S*sge_shepherd-(\d+)", " ".join(self.procfs.details(daemon).argv), re.ASCII)
        named = title or re.search(r"/active_jobs/([0-9]+)\.", self.procfs.working_directory(daemon.pid))
        job = named[1] if named else self.variable(top, "JOB_ID", r"\d+")
        task = self.variable(top, "SGE_TASK_ID", r"\d+")
        return f"{job}.{task}" if job and task else job

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        # Each site names its own resource, and its values.
        granted = (
            value for name, value in variables.items() if re.fullmatch(r"SGE_HGR_(?!TASK_).*(?i:gpu|cuda).*", name)
        )
        return SchedulerRecord(
            None, variables.get("SGE_ACCOUNT"), variables.get("QUEUE"), gpus=names_in(" ".join(granted))
        )
