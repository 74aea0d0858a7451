"""Slurm, through its ordinary commands. None of them changes anything."""

import getpass
import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.common.text import printable
from gpuledger.history.scheduler_records import (
    EVENTS,
    JOBS,
    NODES,
    QUEUE,
    RESERVATIONS,
    Downtime,
    ScheduledRun,
    SchedulerNode,
)
from gpuledger.hub.slurm import output
from gpuledger.hub.stretches import Window
from gpuledger.inputs.job_cells import GpuShares

PATIENCE_SECONDS = 120
NO_TIME_LIMIT = 365 * 86400
"""Slurm gives a job with none an end this far ahead."""
_OWN_FORMATS = ("SACCT_", "SINFO_", "SCONTROL_", "SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
_PLAIN = {"TZ": "UTC", "LC_ALL": "C", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_PARSABLE = "--parsable2", "--noheader"
_IN_THE_DATABASE = {"jobs": (JOBS, QUEUE), "events": (EVENTS,), "reservations": (RESERVATIONS,)}
"""What each word in slurmdbd's PrivateData hides."""


def run(*command: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OWN_FORMATS)} | _PLAIN
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except OSError as error:
        raise Problem(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise Problem(f"{command[0]} gave no answer in {PATIENCE_SECONDS} s") from error
    # Some exit with 0 when slurmdbd is down, and print what they have.
    if done.returncode or "PersistInit" in done.stderr or "Problem talking" in done.stderr:
        said = done.stderr.strip().rpartition("\n")[2].rpartition("error: ")[2] or f"status {done.returncode}"
        raise Problem(f"{command[0]} failed: {printable(said):.200}")
    return done.stdout


def interactive_jobs(*chosen: str) -> set[str]:
    """The running ones that have no batch script, or that Open OnDemand has started."""
    flags = "--all", "--local", "--noheader", "--states=RUNNING", "--Format=JobID:|,BatchFlag:|,Name:"
    return set(re.findall(r"(?m)^(\d+)\|(?:0\||\d+\|(?:interactive|sys/dashboard))", run("squeue", *flags, *chosen)))


def _values(config: str, key: str) -> list[str]:
    return re.findall(rf"(?m)^{key} *= *(.*)$", config)


def _typed(at: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at))


class Slurm:
    def __init__(self, shares: GpuShares) -> None:
        self._shares, self._config, self.cluster = shares, "", ""
        self._interactive: set[str] | None = None

    def name(self) -> str:
        """Each reading begins with this."""
        self._config, self._interactive = run("scontrol", "show", "config"), None
        self.cluster = self._setting("ClusterName")
        return self.cluster

    @property
    def has_database(self) -> bool:
        return "slurmdbd" in self._setting("AccountingStorageType")

    def _setting(self, key: str) -> str:
        if not (values := _values(self._config, key)):
            raise Problem(f"`scontrol show config` does not tell {key}")
        return values[0].strip()

    def hidden(self) -> dict[str, str]:
        """sacct does not say that it left anything out, so the settings and the hub's rights have to."""
        hidden: dict[str, str] = {}
        private = {"slurm.conf": {NODES} if re.search("nodes|partitions", self._setting("PrivateData")) else set()}
        if self.has_database:
            config = run("sacctmgr", "show", "config")
            if not _values(config, "DbdHost"):
                raise Problem("slurmdbd does not answer")
            words = _values(config, "PrivateData")[-1].strip().split(",")  # slurm.conf's comes first
            private["slurmdbd.conf"] = {subject for word in words for subject in _IN_THE_DATABASE.get(word, ())}
            if "gres/gpu" not in self._setting("AccountingStorageTRES").split(","):
                hidden[QUEUE] = "AccountingStorageTRES lacks gres/gpu, so nothing tells which jobs waited for a GPU"
        else:
            hidden = dict.fromkeys((JOBS, QUEUE, EVENTS, RESERVATIONS), "Slurm keeps no records, for lack of slurmdbd")
        if any(private.values()) and not self.is_operator():
            for file, subjects in private.items():
                cause = f"PrivateData in {file} hides that from {getpass.getuser()}, who is no Operator in Slurm"
                hidden |= dict.fromkeys(subjects, cause)
        return hidden

    def is_operator(self) -> bool:
        if os.geteuid() == 0 or self._setting("SlurmUser").endswith(f"({os.geteuid()})"):
            return True
        asked = "show", "user", getpass.getuser(), "format=AdminLevel"
        return self.has_database and run("sacctmgr", *_PARSABLE, *asked).startswith(("Operator", "Admin"))

    def nodes(self) -> dict[str, SchedulerNode]:
        return output.nodes(run("sinfo", "--all", "--local", "--noheader", "--Node", f"--Format={output.NODE_FIELDS}"))

    def coordinators(self) -> dict[str, list[str]]:
        if not self.has_database:
            return {}
        listed = run("sacctmgr", *_PARSABLE, "show", "user", "withcoord", "format=User,Coordinators")
        rows = (line.split("|") for line in listed.splitlines())
        return {row[0]: row[1].split(",") for row in rows if len(row) == 2 and all(row)}

    def runs(self, window: Window) -> Iterator[ScheduledRun]:
        return self._runs(f"--starttime={_typed(window[0])}", f"--endtime={_typed(window[1])}")

    def runs_of(self, jobids: Collection[str]) -> Iterator[ScheduledRun]:
        return self._runs(f"--jobs={','.join(jobids)}")

    def _runs(self, *chosen: str) -> Iterator[ScheduledRun]:
        flags = "--allusers", "--allocations", "--duplicates", "--local", "--noconvert", *_PARSABLE
        found = output.runs(run("sacct", *flags, f"--format={output.RUN_FIELDS}", *chosen), self._shares)
        return (each._replace(is_interactive=self._is_interactive(each)) for each in found)

    def _is_interactive(self, job: ScheduledRun) -> bool:
        """sacct does not tell. `hub enforce` asks again before it acts, so the records do not depend on squeue."""
        if not (job.gpus and job.start) or job.end:
            return False
        if self._interactive is None:
            self._interactive = set()
            with suppress(Problem):
                self._interactive = interactive_jobs()
        return job.jobid in self._interactive

    def events(self, window: Window) -> Iterator[Downtime]:
        return output.events(self._shown(window, output.EVENT_FIELDS, "event", "event=node"))

    def reservations(self, window: Window, nodes: dict[str, SchedulerNode]) -> Iterator[Downtime]:
        return output.reservations(self._shown(window, output.RESERVATION_FIELDS, "reservation"), nodes)

    def _shown(self, window: Window, fields: str, *what: str) -> str:
        chosen = f"clusters={self.cluster}", f"start={_typed(window[0])}", f"end={_typed(window[1])}"
        return run("sacctmgr", *_PARSABLE, "show", *what, *chosen, f"format={fields}")
