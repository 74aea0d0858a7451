"""What in a scheduler's set-up hides the jobs that hold a GPU and have no process on it."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from gpuledger.daemon.settings import Settings
from gpuledger.doctor.node_state import NodeState
from gpuledger.jobs import files
from gpuledger.jobs.process_trees import SERVICES
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs
from gpuledger.jobs.schedulers.kubernetes import CHECKPOINT

Obstacle = tuple[str, str]
"""What was found, and its fix."""

_DAEMONS = {
    "condor_startd": ("HTCondor", "htcondor"),
    "sge_execd": ("Grid Engine", "gridengine"),
    "pbs_mom": ("PBS or Torque", "pbs", "torque"),
    "sbatchd": ("LSF", "lsf"),
    "flux-broker": ("Flux", "flux"),
    "kubelet": ("Kubernetes",),
}
"""By the name of its process: what people call the scheduler, and its names here."""
_MAPPING_FILES = "have the prolog write mapping files (the mapping_dirs setting)"


def obstacles(
    settings: Settings, seen: NodeState, slurm: dict[str, str] | None, cgroup_version: int | None
) -> Iterator[Obstacle]:
    procfs = Procfs(settings.procfs)
    daemons = _daemons(procfs)
    has_mapping_files = any(map(os.path.isdir, settings.config.mapping_dirs))
    if slurm and cgroup_version == 2 and not has_mapping_files:
        yield from _slurm(settings, slurm)
    if "kubelet" in daemons or "kubernetes" in seen.job_directories:
        yield from _kubernetes(settings.config.host_root)
    if "sge_execd" in daemons and not has_mapping_files:
        yield from _grid_engine()
    for name, pid in daemons.items():
        title, *schedulers = _DAEMONS[name]
        if not schedulers or any(seen.job_directories.get(each) for each in schedulers) or _in_its_service(procfs, pid):
            continue
        if name == "condor_startd" and _reply("condor_config_val", "BASE_CGROUP") == "htcondor":
            continue
        yield (
            f"{title} runs outside its systemd service, and no job's cgroup is seen, so an idle job's GPUs look free",
            f"Turn on the scheduler's cgroups, or start {name} from a systemd service that is named after it.",
        )


def _daemons(procfs: Procfs) -> dict[str, int]:
    """The daemon never lists /proc, but one look can afford to."""
    pids = (int(entry.name) for entry in files.subdirectories(procfs.root) if entry.name.isdecimal())
    of_the_system = (p for p in map(procfs.status, pids) if p and p.uid < FIRST_PERSONAL_UID)
    return {name: p.pid for p in of_the_system if (name := re.sub(r"-\d*$", "", p.name)) in _DAEMONS}


def _in_its_service(procfs: Procfs, pid: int) -> bool:
    pattern = rf"/system\.slice/{SERVICES.pattern}(/leaf)?"
    return any(re.fullmatch(pattern, path) for path in procfs.cgroup_paths(pid))


def _slurm(settings: Settings, slurm: dict[str, str]) -> Iterator[Obstacle]:
    """On cgroup v2 only the controller knows whose an idle salloc is."""
    if not settings.config.slurm_ask_controller:
        yield (
            "the controller is not asked, so an idle salloc is booked to nobody",
            f"Turn slurm_ask_controller on, or {_MAPPING_FILES}.",
        )
    elif "jobs" in slurm.get("PrivateData", ""):
        yield (
            "with PrivateData=jobs the controller tells the service nothing, so an idle salloc is booked to nobody",
            f"Run the service as a Slurm operator, or {_MAPPING_FILES}.",
        )


def _kubernetes(host_root: str) -> Iterator[Obstacle]:
    checkpoint, pod_logs, claims = (
        os.path.join(host_root, path.lstrip("/"))
        for path in (CHECKPOINT, "/var/log/pods", "/var/lib/kubelet/dra_manager_state")
    )
    fix = "Mount the host's folder there, or correct the host_root setting."
    if re.search(r"(nvidia|amd)\.com", files.read_or_empty(claims, 1 << 24)):
        yield "some pods get their GPUs through DRA, and hold them only while they run a process on them", ""
    elif not os.access(checkpoint, os.R_OK):
        yield f"cannot read {checkpoint}, so an idle pod's GPUs look free", fix
    if not os.access(pod_logs, os.R_OK):
        yield f"cannot read {pod_logs}, so pods have no name and no namespace", fix


def _grid_engine() -> Iterator[Obstacle]:
    complexes = _reply("qconf", "-sc")
    if complexes and not re.search(r"^\S*(?i:gpu|cuda)\S*\s+\S+\s+RSMAP\b", complexes, re.M):
        yield (
            "Grid Engine does not say which GPUs a job has, so an idle job's GPUs look free",
            f"Make the GPUs an RSMAP resource with `gpu` in its name, or {_MAPPING_FILES}.",
        )


def _reply(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout.strip()
    return ""
