"""An anonymised recording of a node, which tests/doctor replays.

Nothing is copied as it stands. Text is split into words; those that schedulers use are kept, with
numbers, and every other word gets a stand-in that is the same throughout the recording.
"""

import os
import re
from typing import Any

from gpuledger import __version__
from gpuledger.daemon.settings import Settings
from gpuledger.devices import probe
from gpuledger.devices.amd import recording
from gpuledger.devices.records import AMD, Reading
from gpuledger.doctor.node_state import NodeState
from gpuledger.jobs import files
from gpuledger.jobs.apps import split_command
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs, Status
from gpuledger.outputs.sensor_names import by_metric

_MAX_DIRECTORIES = 2000
_KEPT_WORDS = re.compile(
    r"\d+|x[0-7][0-9a-f]|[0-9a-f]{64}|(pod)?[0-9a-f]{8}|[0-9a-f]{4}|[0-9a-f]{12}|s[0-9A-HJKMNP-TV-Z]{13}|(slot|gpu|CUDA|nvidia)\d*"
    r"|system|user|slice|scope|service|session|app|init|freezer|devices|cpu|cpuacct|cpuset|memory|systemd|unified"
    r"|slurm|slurmstepd|uid|job|step|task|batch|extern|interactive|special|pbs|pbspro|jobs|jobid|orphan|mom|torque|TORQUE"
    r"|lsf|sbatchd|res|UGE|AGE|sge|shepherd|htcondor|condor|starter|flux|imp|broker|shell|kubepods|kubelet|burstable"
    r"|besteffort|cri|containerd|docker|libpod|lxc|payload|leaf"
    r"|pause|sleep|sshd|tmux|(ba|z)?sh|python\d?|py|Xorg|cuda|mps|server"
)
_VARIABLES = re.compile(
    r"SLURM_(JOB_(ID|GPUS|ACCOUNT|PARTITION)|STEP_GPUS|ARRAY_(JOB|TASK)_ID)|(CUDA|ROCR|HIP)_VISIBLE_DEVICES(_ORIG)?"
    r"|PBS_(JOBID|QUEUE|ACCOUNT|VERSION)|LSB_(JOBID|JOBINDEX|QUEUE)|JOB_ID|SGE_(TASK_ID|HGR_gpu)|FLUX_JOB_ID"
)


class _Disguise:
    def __init__(self) -> None:
        self._words: dict[str, str] = {}
        self._uids: dict[int, int] = {}
        self._serials = {0: 0}

    def serial(self, number: int) -> int:
        return self._serials.setdefault(number, len(self._serials))

    def uid(self, uid: int) -> int:
        return uid if uid < FIRST_PERSONAL_UID else self._uids.setdefault(uid, 70_001 + len(self._uids))

    def text(self, text: str) -> str:
        text = re.sub(r"(uid_|user[-@])(\d+)", lambda match: f"{match[1]}{self.uid(int(match[2]))}", text)
        return re.sub(r"(?:GPU|MIG)-[\w/-]+|[^\W_]+", lambda match: self._word(match[0]), text)

    def _word(self, word: str) -> str:
        if _KEPT_WORDS.fullmatch(word):
            return word
        if re.fullmatch("GPU-[0-9a-f]{16}", word):
            return f"GPU-{self.serial(int(word[4:], 16)):016x}"
        prefix = word[:4] if word.startswith(("GPU-", "MIG-")) else "w"
        return self._words.setdefault(word, f"{prefix}{len(self._words):04}")


def capture(settings: Settings, seen: NodeState) -> dict[str, Any]:
    disguise, procfs = _Disguise(), Procfs(settings.procfs)
    processes: dict[int, Status] = {}
    for pid in seen.pids:
        while pid > 1 and pid not in processes and (process := procfs.status(pid)):
            processes[pid], pid = process, process.parent
    jobs = seen.census.jobs.values() if seen.census else ()
    has_amd = "AMD" in seen.survey.error.upper() or any(reading.card.vendor == AMD for reading in seen.survey.readings)
    sysfs = probe.in_child(lambda: recording.record(settings.sysfs)) if has_amd else None
    return {
        "format": 1,
        "version": __version__,
        "driver_error": seen.survey.error,
        "cards": [_card(reading, disguise) for reading in seen.survey.readings],
        "processes": [_process(process, procfs, disguise) for process in processes.values()],
        "cgroups": _cgroups(settings.cgroupfs, seen, processes, disguise),
        "jobs": [
            {
                "id": disguise.text(running.job.id),
                "uid": disguise.uid(running.job.uid),
                "scheduler": running.job.scheduler,
                "source": running.source,
                "granted": sorted([disguise.text(uuid), mig] for uuid, mig in running.granted),
            }
            for running in jobs
        ],
        "sysfs": recording.as_text(sysfs or {}, disguise.serial),
    }


def _card(reading: Reading, disguise: _Disguise) -> dict[str, Any]:
    card = reading.card
    instances = tuple(i._replace(uuids=tuple(map(disguise.text, i.uuids))) for i in card.instances)
    return card._replace(uuid=disguise.text(card.uuid), instances=instances).as_plain() | {
        "gauges": {" ".join(key): value for key, value in by_metric(reading.values | reading.totals).items()},
        "processes": {mig: activity.processes for mig, activity in reading.activity.items()},
    }


def _process(process: Status, procfs: Procfs, disguise: _Disguise) -> dict[str, Any]:
    details = procfs.details(process, with_environment=True)
    title = re.match(r"slurmstepd: \[[\w.]+|sge_shepherd-\d+", " ".join(details.argv))
    argv = [title[0]] if title else filter(None, split_command(details.argv or (process.name,)))
    variables = (details.environment or {}).items()
    return {
        "pid": process.pid,
        "parent": process.parent,
        "uid": disguise.uid(process.uid),
        "name": disguise.text(process.name),
        "argv": [disguise.text(word) for word in argv],
        "cgroups": [disguise.text(path) for path in procfs.cgroup_paths(process.pid)],
        "environment": {name: disguise.text(value[:4096]) for name, value in variables if _VARIABLES.fullmatch(name)},
    }


def _cgroups(root: str, seen: NodeState, processes: dict[int, Status], disguise: _Disguise) -> dict[str, list[int]]:
    """Each directory of each job, with its recorded processes."""
    found: dict[str, list[int]] = {}
    for top in (path for paths in seen.job_directories.values() for path in paths):
        for directory, _, _ in os.walk(top):
            if len(found) >= _MAX_DIRECTORIES:
                return found
            members = files.read_or_empty(f"{directory}/cgroup.procs").split()
            found[disguise.text(os.path.relpath(directory, root))] = [pid for pid in processes if str(pid) in members]
    return found
