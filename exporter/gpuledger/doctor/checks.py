"""Each check gives what it found and, for a problem, the fix."""

import os
import re
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.daemon.settings import Settings
from gpuledger.devices.blind_spots import NO_PARTITION_ACTIVITY
from gpuledger.devices.records import AMD
from gpuledger.doctor import driver_access, idle_jobs
from gpuledger.doctor.node_state import NodeState
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.jobs import files
from gpuledger.jobs.procfs import Procfs
from gpuledger.jobs.records import BLIND_SPOTS
from gpuledger.ledger import database, retirement
from gpuledger.ledger.inspection import SYMPTOMS

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_CAPABILITIES = {"CAP_DAC_OVERRIDE": 1, "CAP_NET_ADMIN": 12, "CAP_SYS_PTRACE": 19, "CAP_SYS_ADMIN": 21}
_LOW_DISK_BYTES = 100 << 20
_DRIVER_FIXES = {
    "released": "Run `gpuledger resume`.",
    "amdgpu driver lists none": "Run `modprobe amdgpu`, and see `journalctl -k -g amdgpu`.",
    "render nodes": "Allow them with DeviceAllow=char-226 rw, as the shipped unit does, or in a container's settings.",
    "amdgpu": "See `journalctl -k -g amdgpu`; the node may need a reboot.",
    "not found": "Install the NVIDIA driver, or put its library on the loader's path.",
    "mismatch": "Reload the nvidia kernel module, or reboot.",
    "": "Run `nvidia-smi` and `journalctl -k | grep NVRM`; the card may need a reset, or the node a reboot.",
}
_FAULT_FIXES = "See `nvidia-smi -q`, and reset it.", "See `journalctl -k -g amdgpu`, and reboot the node."
_ACTIVITY_FIXES = (
    "Before Hopper, only turning MIG off brings the figure back.",
    "A card that sleeps is read once it wakes. In a virtual machine, the host may withhold the figure.",
)
"""For NVIDIA's cards, and for AMD's."""


class Finding(NamedTuple):
    check: str
    status: str
    finding: str
    fix: str = ""


def check_all(settings: Settings, seen: NodeState) -> Iterator[Finding]:
    missing = _missing_capabilities()
    version = _cgroup_version(settings.cgroupfs)
    slurm = _slurm_settings()
    yield from _driver(seen)
    yield from _missing_cards(settings.state_dir, seen)
    yield from (Finding("driver", *found) for found in driver_access.check(settings.procfs, seen.survey))
    yield _permissions(missing)
    yield _cgroups(settings.cgroupfs, version)
    yield from _scheduler(seen, slurm)
    for finding, fix in idle_jobs.obstacles(settings, seen, slurm, version):
        yield Finding("scheduler", WARNING, finding, fix)
    yield _grants(settings, seen, slurm, version, missing)
    yield _pid_namespace(settings, seen)
    yield _store(settings.state_dir)


def _driver(seen: NodeState) -> Iterator[Finding]:
    readings, error = seen.survey.readings, seen.survey.error
    for vendor in dict.fromkeys(reading.card.vendor for reading in readings):
        cards = [reading.card for reading in readings if reading.card.vendor == vendor]
        models = ", ".join(sorted({card.model for card in cards}))
        yield Finding("driver", OK, f"{len(cards)} GPUs ({models}), driver {cards[0].driver}")
    if error:
        yield Finding("driver", PROBLEM, error, next(fix for sign, fix in _DRIVER_FIXES.items() if sign in error))
    for reading in readings:
        if reading.faulty:
            yield Finding(
                "driver", WARNING, f"GPU {reading.card.gpu} is faulty", _FAULT_FIXES[reading.card.vendor == AMD]
            )
        if (
            any(activity.busy is None for activity in reading.activity.values())
            and NO_PARTITION_ACTIVITY not in reading.blind_spots
        ):
            finding = f"GPU {reading.card.gpu} reports no activity, so work on it is booked as unmeasured"
            yield Finding("driver", WARNING, finding, _ACTIVITY_FIXES[reading.card.vendor == AMD])


def _missing_cards(directory: str, seen: NodeState) -> Iterator[Finding]:
    """A card that a reboot did not bring back is unknown to the driver. The ledger still expects it."""
    read = {reading.card.uuid for reading in seen.survey.readings}
    if not read or seen.survey.error:
        return
    try:
        expected = LedgerFile(os.path.join(directory, database.FILE_NAME)).opening().accounts.gpus
    except (Problem, sqlite3.Error, *SYMPTOMS):
        return  # the check of the store tells why
    for uuid in sorted(expected.keys() - read):
        fix = f"Have it reseated or replaced. If it is gone for good, run `gpuledger retire {uuid}`."
        yield Finding("driver", WARNING, f"{retirement.describe(expected[uuid].card)} is missing", fix)


def _missing_capabilities() -> set[str]:
    match = re.search(r"^CapEff:\s*(\w+)", files.read_or_empty("/proc/self/status"), re.M)
    return {name for name, bit in _CAPABILITIES.items() if not (match and int(match[1], 16) >> bit & 1)}


def _permissions(missing: set[str]) -> Finding:
    if not missing:
        return Finding("permissions", OK, "all four capabilities of the shipped unit")
    fix = "Run doctor as root to see what the service sees; the shipped unit grants them."
    return Finding("permissions", WARNING, f"this process lacks {', '.join(sorted(missing))}", fix)


def _cgroup_version(root: str) -> int | None:
    if os.path.exists(f"{root}/cgroup.controllers"):
        return 2
    return 1 if any(os.path.isdir(f"{root}/{name}") for name in ("freezer", "devices", "cpuset", "memory")) else None


def _cgroups(root: str, version: int | None) -> Finding:
    if version:
        return Finding("cgroups", OK, f"v{version} at {root}")
    return Finding("cgroups", WARNING, f"no cgroups at {root}", "Point --path.cgroupfs at the host's cgroups.")


def _slurm_settings() -> dict[str, str] | None:
    """None where there is no Slurm, and empty where it does not answer."""
    if not shutil.which("scontrol"):
        return None
    try:
        reply = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    return {key: value.lower() for key, value in re.findall(r"^(\w+) += (.*)$", reply, re.M)}


def _scheduler(seen: NodeState, slurm: dict[str, str] | None) -> Iterator[Finding]:
    names = {*seen.job_directories, *(["slurm"] if slurm is not None else [])}
    if seen.census is None:
        yield Finding("scheduler", PROBLEM, "reading the jobs hangs", "Look for a stuck mount or directory service.")
    elif names:
        yield Finding("scheduler", OK, f"{', '.join(sorted(names))}; {len(seen.census.jobs)} GPU jobs now")
    else:
        yield Finding("scheduler", OK, "none seen; GPU work is booked to its Unix user")
    if slurm == {}:
        yield Finding("scheduler", WARNING, BLIND_SPOTS["scheduler"], "Check `scontrol ping` and munge on this node.")
    if not slurm:
        return
    if "cgroup" not in slurm.get("ProctrackType", "") + slurm.get("TaskPlugin", ""):
        fix = "Set ProctrackType=proctrack/cgroup in slurm.conf."
        yield Finding("scheduler", PROBLEM, "Slurm makes no cgroups, so its jobs look like work outside it", fix)
    if "contain" not in slurm.get("PrologFlags", ""):
        fix = "Set PrologFlags=Contain in slurm.conf."
        yield Finding("scheduler", WARNING, "an idle salloc has no cgroup, so its GPUs look free", fix)
    if slurm.get("ConstrainDevices") != "yes":
        fix = "Set ConstrainDevices=yes in cgroup.conf."
        yield Finding("scheduler", WARNING, "jobs can use GPUs that they were not granted", fix)


def _grants(
    settings: Settings, seen: NodeState, slurm: dict[str, str] | None, version: int | None, missing: set[str]
) -> Finding:
    sources = sorted({job.source for job in seen.census.jobs.values() if job.granted}) if seen.census else []
    confined = bool(slurm) and (slurm or {}).get("ConstrainDevices") == "yes"
    if sources:
        source, finding = sources[-1], f"the jobs now running are known by: {', '.join(sources)}"
    else:
        possible = {
            "device-filter": confined and version == 2 and not missing & {"CAP_SYS_ADMIN", "CAP_NET_ADMIN"},
            "device-probe": confined and "CAP_DAC_OVERRIDE" not in missing,
            "scheduler": bool(slurm) and settings.config.slurm_ask_controller,
            "environment": (slurm is not None or bool(seen.job_directories)) and "CAP_SYS_PTRACE" not in missing,
            "process": True,
        }
        source = next(name for name, works in possible.items() if works)
        finding = f"no job holds a grant now; the source will be: {source}"
    if "environment" in (source, *sources):
        fix = "Users can forge it. Have the prolog write mapping files (the mapping_dirs setting)."
        return Finding("grants", WARNING, finding, fix)
    return Finding("grants", OK, finding)


def _pid_namespace(settings: Settings, seen: NodeState) -> Finding:
    fix = "Run in the host pid namespace (--pid=host, hostPID: true), and not behind hidepid."
    procfs, jobs = Procfs(settings.procfs), seen.census
    activities = (activity for reading in seen.survey.readings for activity in reading.activity.values())
    on_gpu = {process.pid for activity in activities for process in activity.processes or ()}
    if jobs and "pid-namespace" in jobs.blind_spots and not on_gpu <= jobs.owners.keys():
        return Finding("pid namespace", PROBLEM, f"a process on a GPU is not under {settings.procfs}", fix)
    if procfs.is_hosts:
        return Finding("pid namespace", OK, "the host's")
    return Finding("pid namespace", WARNING, "not the host's, so the driver may list no process, or wrong pids", fix)


def _store(directory: str) -> Finding:
    path = os.path.join(directory, database.FILE_NAME)
    existing = directory
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        return Finding("store", PROBLEM, f"cannot write in {existing}", "Run as root, or give another --state-dir.")
    if (free := shutil.disk_usage(existing).free) < _LOW_DISK_BYTES:
        return Finding("store", WARNING, f"only {free >> 20} MiB free for {path}", "Make room.")
    if not os.path.exists(path):
        return Finding("store", OK, f"{path} will be created")
    try:
        with closing(database.open_to_read(path)) as db:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except (Problem, sqlite3.Error) as error:
        verdict = str(error)
    if verdict != "ok":
        fix = "The daemon sets a damaged file aside and starts anew; a newer format needs a newer gpuledger."
        return Finding("store", PROBLEM, verdict, fix)
    return Finding("store", OK, f"{path}, {os.path.getsize(path) / 2**20:.1f} MiB")
