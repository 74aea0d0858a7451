"""Each cause in words: what happened, the evidence, and what to try."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpuledger.analysis.diagnosis.balance import mean_share
from gpuledger.analysis.diagnosis.causes import UNKNOWN, Causes, Loss
from gpuledger.analysis.diagnosis.run import Gpu, Stretch
from gpuledger.common.units import duration, percent, size
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS

_MOST_NAMED = 4
_ADMINS = "Send this to the admins"


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def cores(count: float) -> str:
    return f"{round(count, 1):g} core{'' if round(count, 1) == 1 else 's'}"


class Words(NamedTuple):
    text: str
    evidence: str
    advice: str
    is_tentative: bool = False
    is_upper_bound: bool = False
    """Of its cost."""


class Evidence:
    """What was measured in the stretches that one cause explains, in the runs that it touched."""

    def __init__(self, losses: Sequence[Loss], runs: Sequence[Causes]) -> None:
        self.losses, self.runs = losses, runs
        self.gpus = [gpu for causes in runs for gpu in causes.run.gpus]
        self.hosts = [host for causes in runs for host in causes.run.hosts]

    def mean(self, figure: Callable[[Stretch], float | None]) -> float | None:
        known = [(value, loss.seconds) for loss in self.losses if (value := figure(loss.stretch)) is not None]
        return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None

    def host(self, name: str) -> float | None:
        return self.mean(lambda stretch: getattr(stretch.node.host, name))

    @property
    def places(self) -> str:
        return listed(loss.stretch.gpu.name for loss in self.losses)

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(loss.stretch.use.node for loss in self.losses))

    @property
    def length(self) -> str:
        """On the GPU where it lasted longest."""
        seconds: dict[str, float] = {}
        for loss in self.losses:
            use, name = loss.stretch.use, loss.stretch.gpu.name
            seconds[name] = seconds.get(name, 0) + (use.until - use.since) * loss.seconds / use.held
        return duration(round(max(seconds.values())))

    @property
    def meanwhile(self) -> str:
        where = f" on {listed(self.nodes)}" if len({host.node for host in self.hosts}) > 1 else ""
        gpus = "GPUs were" if len(self.gpus) > len(self.runs) else "GPU was"
        return f"While its {gpus} {percent(self.mean(lambda stretch: stretch.busy_share))} busy{where},"

    @property
    def cores_busy(self) -> str:
        busy, allowed = self.host("cpu") or 0, self.host("cores")
        return f"{busy:.1f} of its {cores(allowed)}" if allowed else cores(busy)

    def flag(self, flag: str) -> str:
        return f" ({flag})" if self.gpus[0].uses[0].scheduler == "slurm" else ""

    def more_memory(self, limit: float | None) -> str:
        if not limit:
            return "Run it where there is more memory"
        mebibytes = 1.5 * limit / 2**20
        wanted = f"{math.ceil(mebibytes / 1024)}G" if mebibytes > 1024 else f"{math.ceil(mebibytes)}M"
        return "Ask for more host memory" + self.flag(f"--mem={wanted}")

    @property
    def elsewhere(self) -> str:
        return self.flag(f"--exclude={','.join(self.nodes[:_MOST_NAMED])}")


def _all_cores_busy(found: Evidence) -> Words:
    wait, busy, allowed = found.host("cpu_pressure") or 0, found.host("cpu") or 0, found.host("cores")
    queued = f", and some of its threads waited for a core {percent(wait)} of the time" if wait >= 0.1 else ""
    evidence = f"{found.meanwhile} it kept {found.cores_busy} busy{queued}."
    if not allowed or busy < 0.75 * allowed:
        advice = "Ask for cores of its own" + found.flag("--cpus-per-task") + ", and check that its threads are not"
        return Words("It was starved by the CPU: it had to wait for cores.", evidence, f"{advice} all pinned to a few.")
    each = math.ceil(2 * round(allowed / (found.mean(lambda stretch: stretch.node.gpus) or 1), 1))
    more = "Ask for more cores" + found.flag(f"--cpus-per-gpu={each}, in place of --cpus-per-task")
    advice = f"{more} and raise the DataLoader's num_workers to match, or prepare the data beforehand."
    return Words("It was starved by the CPU: all its cores were busy.", evidence, advice)


def _one_core_busy(found: Evidence) -> Words:
    spinning = found.mean(lambda stretch: stretch.node.busy_gpus) or 0
    spin = f" Waiting for the GPU explains {spinning:.1f} at most." if spinning >= 0.05 else ""
    each = " for each GPU" if (found.host("cpu") or 0) > 1.5 + spinning / 2 else ""
    return Words(
        f"It was probably starved by the CPU: one busy core{each} set the pace.",
        f"{found.meanwhile} it kept {found.cores_busy} busy.{spin}",
        "More cores alone will not help. Load data in parallel (the DataLoader's num_workers), use larger batches, "
        "or find the serial part with py-spy.",
    )


def _storage_wait(found: Evidence) -> str:
    wait = percent(min(1.0, found.host("storage_wait") or 0))
    if found.host("io_pressure") is None:
        return f"a process was blocked, as it is on storage, about {wait} of the time (an estimate from samples)"
    return f"it waited for storage {wait} of the time"


def _storage(found: Evidence) -> Words:
    read, written = found.host("read_bytes") or 0, found.host("written_bytes") or 0
    verb, rate = ("wrote", written) if written > read else ("read", read)
    traffic = f", and it {verb} {rate / 1e6:,.1f} MB/s" if rate >= 1e5 else ""
    advice = (
        "Write checkpoints and logs less often, or to the node's local disk."
        if written > read
        else "Copy the data to a local disk first, pack small files into large ones, or read with more workers."
    )
    is_sampled = found.host("io_pressure") is None
    text = f"It was {'probably ' if is_sampled else ''}waiting for storage."
    return Words(text, f"{found.meanwhile} {_storage_wait(found)}{traffic}.", advice)


def _memory_short(found: Evidence) -> Words:
    used, limit, wait = map(found.host, ("memory_bytes", "memory_limit_bytes", "memory_pressure"))
    stall = f"it waited for memory {percent(wait)} of the time" if wait and wait >= 0.1 else _storage_wait(found)
    held = f" It held {size(used)} of its {size(limit)}, not counting cached files." if used and limit else ""
    advice = f"{found.more_memory(limit)}, or use fewer DataLoader workers."
    return Words("It was short of host memory.", f"{found.meanwhile} {stall}.{held}", advice)


def _out_of_memory(found: Evidence) -> Words:
    hosts = [host for host in found.hosts if host.total("oom_kills")]
    kills = round(sum(host.total("oom_kills") or 0 for host in hosts))
    peak, limit = hosts[-1].highest("memory_peak_bytes"), hosts[-1].highest("memory_limit_bytes")
    held = f" The most that it was seen to hold was {size(peak)} of its {size(limit)}." if peak and limit else ""
    victims = "one of its processes" if kills == 1 else f"{kills} of its processes"
    return Words(
        "It ran out of host memory, which is not the GPU's.",
        f"The kernel killed {victims} on {listed(host.node for host in hosts)}.{held} Any unsaved work was lost too.",
        f"{found.more_memory(limit)}, or use fewer DataLoader workers, since each may hold a copy of the data.",
    )


def _nothing_running(found: Evidence) -> Words:
    return Words(
        "Nothing was running.",
        f"For {found.length}, {found.places} ran no kernel, and its processes hardly used the CPU or storage.",
        "End a job or a session when its work is done. If it should have been working, look for a deadlock, a prompt "
        "or a wait for the network (py-spy dump).",
    )


def _unused_gpus(found: Evidence) -> Words:
    evidence = f"No kernel of its own ran on {found.places}."
    if used := max(sum(bool(gpu.total("busy")) for gpu in causes.run.gpus) for causes in found.runs):
        fewer = f"Ask for {used} GPU{'s' * (used > 1)}" + found.flag(f"--gpus={used}")
        return Words("It held GPUs that it did not use.", evidence, f"{fewer}, or start a process on each (torchrun).")
    advice = "Check that the program finds the GPU (torch.cuda.is_available()). If it needs none, ask for none."
    if (found.host("cpu") or 0) >= 0.5:
        return Words("It computed on the CPU alone.", f"{evidence} It kept {found.cores_busy} busy.", advice)
    return Words("It held GPUs that it did not use.", evidence, advice)


def _throttled(found: Evidence, by: str, check: str) -> Words:
    return Words(
        f"It was throttled by {by}.",
        f"The driver lowered the clocks of {found.places} for {found.length} of work. By how much is not known.",
        f"{_ADMINS}, who can check {check}, and avoid the node meanwhile{found.elsewhere}.",
        is_upper_bound=True,
    )


def _small_kernels(found: Evidence) -> Words:
    advice = (
        "Use larger batches, fuse kernels (torch.compile, CUDA or HIP graphs), or ask for a smaller GPU or part of one."
    )
    if filled := found.mean(lambda stretch: stretch.use.sm_active / stretch.use.busy or None):
        evidence = f"While kernels ran on {found.places}, {percent(filled)} of the multiprocessors had work."
        return Words("Its kernels were too small to fill the card.", evidence, advice, is_upper_bound=True)
    power = percent(found.mean(lambda stretch: stretch.power_share))
    evidence = (
        f"Though busy, {found.places} drew {power} of the power limit and moved little memory. How full the card was "
        "is not measured here, and a kernel that only waits looks the same."
    )
    return Words("Its kernels may have been too small to fill the card.", evidence, advice, True, True)


def _names(gpus: Iterable[Gpu]) -> str:
    return listed(gpu.name for gpu in gpus)


def _straggler(found: Evidence) -> Words:
    stragglers, waiting, sign = next(causes.balance for causes in reversed(found.runs) if causes.balance)
    own, theirs = (percent(mean_share(g, "sm_active" if sign == "fuller" else "busy")) for g in (stragglers, waiting))
    figure = "The multiprocessors of {} were at work" if sign == "fuller" else "{} had a kernel running"
    evidence = f"{figure.format(_names(stragglers))} {own} of the time, against {theirs} on {_names(waiting)}."
    advice = "Split the work evenly, as by batching samples of like length. `gpuledger ranks` shows where ranks differ."
    if sign == "late":
        evidence += " A GPU that waits in a collective call looks busy."
        advice = "See what that rank does between steps, such as loading or logging: `gpuledger ranks` compares them."
    elif len(waiting) < len(stragglers):
        evidence = f"{_names(waiting)} had a kernel running {theirs} of the time, against {own} on the others."
        text = f"Its work was uneven: {_names(waiting)} got less done than the others."
        return Words(text, evidence, advice)
    text = f"Its other GPUs probably waited for {'a straggler' if len(stragglers) == 1 else 'stragglers'}"
    return Words(f"{text}: {_names(stragglers)}.", evidence, advice, is_upper_bound=sign != "busier")


def _stuck(found: Evidence) -> Words:
    return Words(
        "It was busy but probably stuck.",
        f"Kernels ran on {found.places} with little power and no memory traffic. "
        f"Of that, {found.length} counts as stuck.",
        "Look for a rank that died or skipped a collective call (py-spy dump, NCCL_DEBUG=WARN), and set a timeout in "
        "init_process_group so that a hang ends the job.",
    )


def _hardware_fault(found: Evidence) -> Words:
    faulty = [gpu for gpu in found.gpus if gpu.xids]
    faults = listed(f"Xid {xid} ({HARDWARE_XIDS[xid]}) on {gpu.name}" for gpu in faulty for xid in gpu.xids)
    nodes = ",".join(list(dict.fromkeys(gpu.uses[0].node for gpu in faulty))[:_MOST_NAMED])
    advice = (
        f"{_ADMINS}, distrust what it wrote afterwards, and run it again elsewhere{found.flag(f'--exclude={nodes}')}."
    )
    return Words("A GPU had a hardware fault.", f"The driver reported {faults}.", advice)


def _unknown(found: Evidence) -> Words:
    seen, lacking = [], []
    if found.host("cpu") is not None:
        seen.append(f"it kept {found.cores_busy} busy")
    if found.host("storage_wait") is not None:
        seen.append(_storage_wait(found))
    if unread := [host.node for host in found.hosts if host.load(host.life).cpu is None]:
        lacking.append(f"the CPU, memory and storage of {listed(unread)}")
    if seen:
        waits = {"storage_wait": "storage", "cpu_pressure": "a core", "memory_pressure": "memory"}
        lacking += (f"waits for {what}" for name, what in waits.items() if found.host(name) is None)
    could_be_workers = (found.host("cpu") or 0) > 1.5 * (found.mean(lambda stretch: stretch.node.gpus) or 1)
    workers = " If the busy cores are DataLoader workers, raise num_workers." if could_be_workers else ""
    evidence = f"{found.meanwhile} {' and '.join(seen) or 'nothing else was seen'}."
    advice = (
        "Profile a few steps (py-spy, torch.profiler or Nsight Systems, rocprof) to see what happens between kernels."
    )
    if (found.mean(lambda stretch: stretch.use.dormant / (stretch.use.idle or 1)) or 0) > 0.5:
        advice, workers = "Most of that time was dormant. Do the work that needs no GPU in a job without one.", ""
    return Words(
        "No known cause explains its idle time.",
        f"{evidence} Not measured: {'; '.join([*lacking, 'waits for the network, a lock or another rank'])}.",
        advice + workers,
    )


WORDS: dict[str, Callable[[Evidence], Words]] = {
    "hardware_fault": _hardware_fault,
    "out_of_memory": _out_of_memory,
    "stuck": _stuck,
    "unused_gpus": _unused_gpus,
    "nothing_running": _nothing_running,
    "memory_short": _memory_short,
    "storage": _storage,
    "all_cores_busy": _all_cores_busy,
    "one_core_busy": _one_core_busy,
    "straggler": _straggler,
    "overheated": lambda found: _throttled(found, "heat", "the cooling"),
    "power_brake": lambda found: _throttled(found, "the power brake", "the power supply"),
    "small_kernels": _small_kernels,
    UNKNOWN: _unknown,
}
