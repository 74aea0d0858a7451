"""Runs the site's own command on a job. No shell is involved, so each placeholder stays within its argument."""

import re
import subprocess
from collections.abc import Sequence

from gpuledger.analysis.policy.evidence import NO_SCHEDULER, JobEvidence
from gpuledger.common.errors import Problem
from gpuledger.common.text import printable

PATIENCE_SECONDS = 60
_PLAIN = r"(\w[\w.,:@/+-]*(\[\d+\][\w.-]*)?)?"
"""No option, and nothing that the shell at the far end of an ssh would split or run."""


def arguments(command: Sequence[str], job: JobEvidence, rule: str) -> list[str]:
    leader = re.match(r"pid-(\d+)-", job.jobid) if job.scheduler == NO_SCHEDULER else None
    values = {name: str(getattr(job, name)) for name in ("job", "user", "uid", "cluster", "scheduler")}
    values |= {"node": job.nodes[0], "nodes": ",".join(job.nodes), "rule": rule, "pid": leader[1] if leader else ""}

    def filled(found: re.Match[str]) -> str:
        if not re.fullmatch(_PLAIN, value := values[found[1]], re.ASCII):
            raise Problem(f"its {found[1]} {value!r:.80} is not safe as an argument")
        return value

    return [re.sub(r"\{(\w+)\}", filled, word) for word in command]


def run(words: list[str]) -> None:
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=PATIENCE_SECONDS
        )
    except OSError as error:
        raise Problem(f"cannot run {words[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise Problem(f"{words[0]} did not end in {PATIENCE_SECONDS} s") from error
    if done.returncode:
        said = printable(done.stderr.strip().rpartition("\n")[2])
        raise Problem(f"{words[0]} exited with {done.returncode}{said and ': '}{said:.200}")
