"""Slurm, on cgroup v1 and v2."""

import os
import re
from collections.abc import Sequence

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs import files
from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.grants import device_probe
from gpuledger.jobs.grants.device_files import DeviceFiles, by_driver, without_drivers
from gpuledger.jobs.procfs import Procfs, Status
from gpuledger.jobs.schedulers import slurm_gres
from gpuledger.jobs.schedulers.base import Grant, Scheduler, SchedulerRecord, visible_in
from gpuledger.jobs.schedulers.slurm_controller import Controller
from gpuledger.settings.config import Config

_JOB = r"job_(?P<id>\d{1,10})"
_SLUID = r"(?P<sluid>s[0-9A-HJKMNP-TV-Z]{13})"
_EARLY_PROBES = 5


class Slurm(Scheduler):
    name = "slurm"
    layouts = (
        CgroupLayout.of(name, r"(?:(?P<node>.+)_)?slurmstepd\.scope", f"{_JOB}|{_SLUID}"),
        CgroupLayout.of(name, r"slurm(?:_(?P<node>.+))?", r"uid_(?P<uid>\d{1,10})", _JOB),
    )

    def __init__(self, procfs: Procfs, config: Config, blind_spots: set[str]) -> None:
        super().__init__(procfs, config, blind_spots)
        self._controller = Controller()
        self._gres: tuple[object, slurm_gres.Gres] | None = None

    def job_id(self, cgroup: JobCgroup, last_chance: bool) -> str | None:
        if "id" in cgroup.fields:
            return cgroup.fields["id"]
        for directory, pids in cgroup.members():
            for pid in pids if _is_step_daemons(directory, cgroup) else ():
                process = self.procfs.status(pid)
                title = " ".join(self.procfs.details(process).argv) if process and process.uid == 0 else ""
                if match := re.match(r"slurmstepd: \[([0-9]{1,10})\.", title):
                    return match[1]
        return cgroup.fields["sluid"] if last_chance else None

    def alias(self, cgroup: JobCgroup) -> str | None:
        return cgroup.fields.get("sluid")

    def owner(self, cgroup: JobCgroup) -> int | None:
        if "uid" in cgroup.fields:
            return int(cgroup.fields["uid"])
        # Slurm gives each task's directory to the job's user.
        tasks = (task for step in _steps(cgroup) for task in files.subdirectories(f"{step}/user"))
        parents = {0, *map(files.owner, cgroup.directories)}
        return next((uid for task in tasks if (uid := files.owner(task.path)) and uid not in parents), None)

    def is_users(self, directory: str, process: Status) -> bool:
        if process.uid != 0:
            return True
        # A task is still slurmstepd for a moment between the fork and the setuid.
        return "/user/" in directory and "/step_extern/" not in directory and process.name != "slurmstepd"

    def confinement(self, cgroup: JobCgroup, table: DeviceFiles, tried: set[str]) -> Grant | None:
        is_v1 = "uid" in cgroup.fields
        top = cgroup.directory_in("devices") if is_v1 else next(iter(cgroup.directories), None)
        if top is None:
            return None
        if not is_v1 and (grant := self._device_filter(top, table)):
            return grant
        probed = self._probe(cgroup, top, is_v1, table, tried) if "probe" not in tried else None
        # The filter may have been attached while the probe ran.
        return (self._device_filter(top, table) if probed and not is_v1 else None) or probed

    def _probe(self, cgroup: JobCgroup, top: str, is_v1: bool, table: DeviceFiles, tried: set[str]) -> Grant | None:
        in_steps = [directory for directory, _ in cgroup.members() if directory.startswith(f"{top}/step_")]
        # On v2 only a leaf can be joined, and the step daemon's is never frozen.
        leaf = top if is_v1 else next((d for d in in_steps if _is_step_daemons(d, cgroup)), None)
        if leaf is None or not in_steps:
            return None
        # Slurm makes the directory before it writes the rules, and a task comes after both. An idle salloc may never
        # have one. On v2 the rules come all at once, so a probe that is too early finds everything, and is repeated.
        is_early = not is_v1 and not any("/user/" in directory for directory in in_steps)
        tried.add(f"early probe {len(tried)}" if is_early and len(tried) < _EARLY_PROBES else "probe")
        try:
            devices = device_probe.granted(leaf, table)
        except PermissionError:
            self.blind_spots.add("device-probe")
            return None
        managed = self._read_gres(cgroup).managed(table)
        if devices is None:
            return None
        # All of a driver's cards may as well mean that they are not confined, unless v1's controller is there.
        all_open = {
            major for major, own in by_driver(table).items() if own <= devices and (own & managed or not managed)
        }
        devices = without_drivers(devices & (managed or devices), table, set() if is_v1 and managed else all_open)
        return None if devices is None else Grant([devices], "device-probe")

    def ask(self, job_id: str, cgroup: JobCgroup) -> BackgroundCall[SchedulerRecord | None] | None:
        if not self.config.slurm_ask_controller:
            return None
        (self.blind_spots.add if self._controller.is_failing else self.blind_spots.discard)("scheduler")
        return self._controller.ask(job_id, self._node(cgroup))

    def is_answering(self) -> bool:
        return self._controller.is_answering

    def has_requests_to_spare(self) -> bool:
        return self._controller.has_requests_to_spare

    def from_environment(self, variables: dict[str, str]) -> SchedulerRecord:
        gpus = variables.get("SLURM_JOB_GPUS") or variables.get("SLURM_STEP_GPUS")
        array, task = variables.get("SLURM_ARRAY_JOB_ID", ""), variables.get("SLURM_ARRAY_TASK_ID", "")
        return SchedulerRecord(
            account=variables.get("SLURM_JOB_ACCOUNT"),
            partition=variables.get("SLURM_JOB_PARTITION"),
            array_id=f"{array}_{task}" if array.isdecimal() and task.isdecimal() else "",
            gpus=tuple(gpus.split(",")) if gpus else visible_in(variables),
        )

    def numberings(self, cgroup: JobCgroup, cards: Sequence[Card], table: DeviceFiles) -> list[dict[int, DeviceKey]]:
        return self._read_gres(cgroup).numberings(cards, table)

    def freezers(self, cgroup: JobCgroup) -> list[str]:
        # All steps are frozen together, so one is enough; the extern step sorts last.
        freezer = cgroup.directory_in("freezer")
        steps = sorted(_steps(cgroup), key=lambda step: step.endswith("extern"))
        if freezer:
            return [f"{step}/freezer.state" for step in steps if step.startswith(freezer)][:1]
        return [f"{step}/user/cgroup.freeze" for step in steps[:1]]

    def _node(self, cgroup: JobCgroup) -> str:
        return self.config.slurm_node_name or cgroup.fields.get("node") or os.uname().nodename.split(".")[0]

    def _read_gres(self, cgroup: JobCgroup) -> slurm_gres.Gres:
        path, node = slurm_gres.find(self.config.slurm_gres_conf), self._node(cgroup)
        version = (path, node, path and os.path.exists(path) and os.path.getmtime(path))
        if self._gres is None or self._gres[0] != version:
            self._gres = version, slurm_gres.read(path, node)
        return self._gres[1]


def _steps(cgroup: JobCgroup) -> list[str]:
    entries = (entry for top in cgroup.directories for entry in files.subdirectories(top))
    return [entry.path for entry in entries if entry.name.startswith("step_")]


def _is_step_daemons(directory: str, cgroup: JobCgroup) -> bool:
    return directory.endswith("/slurm") and directory.rsplit("/", 2)[0] in cgroup.directories
