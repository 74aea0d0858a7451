"""The policy's record in words, for the log, the pages, the webhook and Slurm."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from gpuledger.analysis.policy.decision import CLEAR, HOLD, LAST_WARNING, WARNING
from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.history import policy_records as records
from gpuledger.history.policy_records import Entry
from gpuledger.inputs.times import Clock
from gpuledger.settings.policy import ACTIONS, CANCEL, COMMAND, OBSERVE, OFF, REQUEUE, WARN

DONE_TO = {CANCEL: "cancelled", REQUEUE: "requeued", COMMAND: "ended"}
_RESULTS = {
    records.SUCCEEDED: "was",
    records.OBSERVED: "would have been",
    records.INTENDED: "is being",
    records.FAILED: "could not be",
    records.UNCERTAIN: "may have been",
}
_MODES = {
    OFF: "Idle jobs are neither warned nor cancelled here.",
    OBSERVE: "The policy only observes: it records what it would do, and warns nobody.",
    WARN: "The policy warns the owners of idle jobs, and cancels none.",
    CANCEL: "The policy warns the owners of idle jobs, and then cancels those jobs.",
}
_SENTENCES = {
    WARNING: "{job} {was} warned: it {reason}.",
    LAST_WARNING: "{job} {was} warned for the last time: it {reason}.",
    CLEAR: "{job} {was} cleared: {reason}.",
    HOLD: "{job} {was} left alone for now: {reason}.",
    records.KEEP: "{job} was kept by {by} {reason}.",
    records.FAULT: "{job} was hit by a hardware fault on {reason}.",
    records.FAULTY_CARD: "{job} was placed on a card with a fault, {reason}.",
    records.BREAKER: "The policy {was} paused by its breaker: {reason}.",
    records.RESUME: "The policy was resumed by {by}.",
}


def of_entry(entry: Entry) -> str:
    job, evidence = f"Job {entry.job} of {entry.user}", entry.evidence or {}
    if entry.action in ACTIONS:
        failure = f" The cause: {evidence['failure']}." if evidence.get("failure") else ""
        return f"{job} {_RESULTS[entry.result]} {DONE_TO[entry.action]}.{failure} It {past(entry.reason)}."
    if entry.action == records.PAUSE:
        return f"The policy was paused{entry.by and ' by '}{entry.by}{entry.reason and ': '}{entry.reason}."
    was = _RESULTS[entry.result or records.SUCCEEDED]
    text = _SENTENCES.get(entry.action, "{job}: {reason}.").format(job=job, was=was, reason=entry.reason, by=entry.by)
    if entry.action == WARNING and evidence.get("no_action"):
        return f"{text} Nothing more follows, since {evidence['no_action']}."
    return text


def of_state(found: Mapping[str, Any]) -> str:
    if found["paused"] and found["mode"] != OFF:
        return f"The policy is paused, since {found['paused']}. Nobody is warned, and no job is cancelled."
    trouble = f" Something is wrong: {found['trouble']}." if found["trouble"] else ""
    return _MODES.get(found["mode"], "") + trouble


def for_slurm(entry: Entry) -> str:
    """sacctmgr reads quotes and some other signs as its own."""
    return re.sub(r"[^A-Za-z0-9 :.%-]", "", f"gpuledger {DONE_TO[entry.action]} this job: it {entry.reason}")


def shown(iso: str, clock: Clock) -> str:
    return clock.show(datetime.fromisoformat(iso).timestamp())


def past(finding: str) -> str:
    return re.sub("^has ", "had ", finding)


def of_pending(pending: Mapping[str, Any], clock: Clock, paused: str | None = None) -> str:
    """To follow the job's name."""
    kept = f"is kept until {shown(pending['kept_until'], clock)}" if pending["kept_until"] else ""
    if not pending["reason"]:
        return f"{kept}." if kept else f"could not be warned, since {pending['held']}."
    told = f"was warned because it {past(pending['reason'])}.{kept and f' It {kept}.'}"
    if not pending["deadline"]:
        return told
    done, when = DONE_TO[pending["action"]], shown(pending["deadline"], clock)
    if held := "the policy is paused" if paused else pending["held"]:
        return f"{told} For now it will not be {done}, since {held}. When that is over, it may be from {when} on."
    return f"{told} Unless it goes back to work, it will be {done} at {when}."


def of_summary(summary: Mapping[str, Any] | None) -> Iterator[str]:
    """For a report."""
    if not summary:
        return
    told = f"The policy warned {counted(summary['warned'], 'job')}, and ended {summary['ended']:,}."
    if summary["ended"] > summary["ended_without_limit"]:
        told += (
            f" That won back at most {units.hours(summary['won_hours_at_most'])} GPU-hours, up to their time limits."
        )
    if summary["ended_without_limit"]:
        told += f" No hours are counted for {counted(summary['ended_without_limit'], 'job')} with no known time limit."
    yield told
    if offenders := summary["repeat_offenders"]:
        names = [f"{each['user']} ({each['warned']:,} warned, {each['ended']:,} ended)" for each in offenders]
        yield f"Warned for more than one job: {listed(names)}."
