"""A made-up /proc and cgroup tree, as plain files."""

import shutil
from pathlib import Path

ALICE, BOB = 41001, 41002
"""Uids with no name, so that their labels are the same on every machine."""
SCOPE = "system.slice/slurmstepd.scope"
LOGIN = "user.slice/user-41001.slice/session-1.scope"


class Node:
    driver_file = "/dev/nvidiactl"

    def __init__(self, directory):
        self.proc, self.cgroups, self.bin = directory / "proc", directory / "cgroup", directory / "bin"
        self.etc = directory / "etc"
        for path in (self.proc, self.cgroups, self.bin, self.etc):
            path.mkdir()
        self.boot("0b007000-0000-0000-0000-000000000000")

    @staticmethod
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_text(text, errors="surrogateescape")
        draft.replace(path)
        return path

    def boot(self, boot_id):
        self.write(self.proc / "sys/kernel/random/boot_id", boot_id + "\n")

    def process(self, pid, uid, cgroup=LOGIN, argv=("python", "train.py"), env=None, parent=1, hierarchy="", started=7):
        directory, name = self.proc / str(pid), Path(argv[0].split()[0]).name[:15]
        (directory / "fd").mkdir(parents=True)
        (directory / "fd/3").symlink_to(self.driver_file)
        self.write(directory / "cgroup", f"4:{hierarchy}:/{cgroup}\n" if hierarchy else f"0::/{cgroup}\n")
        self.write(directory / "cmdline", "\0".join(argv) + "\0")
        self.write(directory / "environ", "".join(f"{key}={value}\0" for key, value in (env or {}).items()))
        self.write(directory / "stat", f"{pid} ({name}) S {parent} {'0 ' * 17}{started} 0\n")
        uids = "\t".join([str(uid)] * 4)
        self.write(directory / "status", f"Name:\t{name}\nTgid:\t{pid}\nPPid:\t{parent}\nUid:\t{uids}\n")
        siblings = self.proc / f"{parent}/task/{parent}/children"
        if parent > 1:
            self.write(siblings, (siblings.read_text() if siblings.exists() else "") + f"{pid} ")
        members = self.cgroups / hierarchy / cgroup / "cgroup.procs"
        self.write(members, (members.read_text() if members.exists() else "") + f"{pid}\n")

    def thread(self, tid, pid):
        shutil.copytree(self.proc / str(pid), self.proc / str(tid), symlinks=True)

    def slurm_task(self, job, pid, uid, gpus=None, **options):
        env = {"SLURM_JOB_ID": job, "SLURM_JOB_PARTITION": "main", "SLURM_JOB_ACCOUNT": "lab"}
        env |= ({"SLURM_JOB_GPUS": gpus} if gpus else {}) | options.pop("env", {})
        self.process(pid, uid, f"{SCOPE}/job_{job}/step_0/user/task_0", env=env, **options)

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))
        for members in self.cgroups.rglob("cgroup.procs"):
            self.write(members, "".join(f"{p}\n" for p in members.read_text().split() if p != str(pid)))

    def end_slurm_job(self, job, *pids):
        for pid in pids:
            self.end(pid)
        shutil.rmtree(self.cgroups / SCOPE / f"job_{job}")

    def command(self, name, script):
        self.write(self.bin / name, f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n").chmod(0o755)

    def slurm_record(self, job, uid, indices, state="RUNNING", partition="gpu", restarts=0):
        """Makes a stand-in for scontrol answer. The real one is used in tests/slurm."""
        self.write(
            self.etc / f"job-{job}",
            f"JobId={job} JobName=x\n   UserId=someone({uid}) GroupId=g(1)\n   Account=physics QOS=normal\n"
            f"   JobState={state} Reason=None\n   Requeue=1 Restarts={restarts}\n"
            f"   Partition={partition} AllocNode:Sid=n:1\n"
            f"     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:{indices})\n",
        )
        missing = "{ echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1; }"
        self.command("scontrol", f"echo $4 >>{self.etc}/asked; cat {self.etc}/job-$4 2>/dev/null || {missing}")
