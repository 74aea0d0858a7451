"""The cores, host memory and time limit to ask for. Cores and memory are for each node."""

import math
from collections.abc import Sequence
from typing import Any

from gpuledger.analysis.diagnosis.causes import WELL_USED
from gpuledger.analysis.runs import Run
from gpuledger.common import units
from gpuledger.common.text import counted

Row = dict[str, Any]
_GIB = 1 << 30
_SEVERAL_RUNS, _MARGIN, _WIDE_MARGIN = 3, 1.25, 1.5
_CACHE_BYTES = 2 * _GIB
"""The peak leaves out the page cache, which needs some room too."""
_WORTH_A_CUT = 0.8
_MOST = 0.75
"""Of the runs. The rest may be odd ones, which do not decide the cores."""
_LEAST_CORES_FOR_A_GPU = 2
_FULL_CORES, _MUCH_CPU_WAIT = 0.85, 0.4
_SOME_WAIT, _MUCH_WAIT = 0.02, 0.1
_LEAST_CPU_SECONDS = 60
_TIME_STEP_SECONDS = 900


def rows(runs: Sequence[Run], was_ever_killed: bool) -> list[Row]:
    """From runs on one request, the latest last. `was_ever_killed` is about any run of their application."""
    if runs[-1].scheduler == "none":
        return []
    return list(filter(None, (cores(runs), memory(runs, was_ever_killed), _time_limit(runs))))


def _row(resource: str, had: float | None, ask_for: float, flag: str, basis: str) -> Row:
    return {
        "resource": resource,
        "had": had,
        "ask_for": ask_for,
        "sbatch": "" if ask_for == had else flag,
        "basis": basis,
    }


def _margin(runs: Sequence[Run]) -> float:
    return _MARGIN if len(runs) >= _SEVERAL_RUNS else _WIDE_MARGIN


def _share(run: Run, seconds: float | None) -> float:
    """Of the time in which its GPUs were not dormant."""
    return (seconds or 0) / run.seconds / (1 - run.working.dormant / (run.working.held or 1))


def _is_short_of_cores(run: Run) -> bool:
    is_full = _share(run, run.host.cpu) >= _FULL_CORES * (run.host.cores or math.inf)
    return is_full or _share(run, run.host.cpu_pressure) >= _MUCH_CPU_WAIT


def cores(runs: Sequence[Run]) -> Row | None:
    """Only the runs that had as many cores as the latest say whether those are enough."""
    known = [run for run in runs if run.is_paced_by_its_work and run.totals.gpus_used and run.host.cpu is not None]
    if not (known and (had := known[-1].host.cores)):
        return None
    known = [run for run in known if run.host.cores == had]
    loads = sorted(min(had, _share(run, run.host.cpu)) for run in known)
    busy, on_a_node = loads[math.ceil(_MOST * len(loads)) - 1], known[-1].gpus_at_work / known[-1].nodes
    basis = f"{busy:.1f} of {had:g} cores were busy on average" + (f" in {len(known)} runs" if known[1:] else "")
    waited = [run for run in known if run.features.get("activity", 0) < WELL_USED]
    if 2 * sum(map(_is_short_of_cores, waited)) >= len(known):
        wanted, basis = 2 * had, f"{basis}, and its GPUs waited"
    elif len(waited) > (1 - _MOST) * len(known):
        wanted, basis = had, f"{basis}, but its GPUs waited: see `gpuledger job {waited[-1].job}` first"
    elif any(_share(run, run.host.cpu_pressure) >= _MUCH_WAIT for run in known):
        wanted, basis = had, f"{basis}, and at times it waited for one"
    else:
        wanted = min(had, max(_WIDE_MARGIN * busy, _LEAST_CORES_FOR_A_GPU * on_a_node))
    for_each_gpu = math.ceil(wanted / on_a_node)
    ask_for = math.ceil(for_each_gpu * on_a_node)
    is_kept = wanted <= had and ask_for > _WORTH_A_CUT * had
    return _row("cores", had, had if is_kept else ask_for, f"--cpus-per-gpu={for_each_gpu}", basis)


def memory(runs: Sequence[Run], was_ever_killed: bool) -> Row | None:
    """Any run can raise it. It takes a run that got through its work to lower it."""
    known = [run for run in runs if run.host.memory_peak_bytes]
    if not known:
        return None
    had, peak = known[-1].host.memory_limit_bytes, max(run.host.memory_peak_bytes or 0 for run in known)
    proven = list(filter(_got_through_its_work, known))
    wanted = max(_margin(proven) * peak, peak + _CACHE_BYTES)
    basis = f"a peak of {units.size(peak)}" + (f" in {len(known)} runs" if known[1:] else "")
    if killed := [run for run in known if run.host.oom_kills]:
        limit = max(run.host.memory_limit_bytes or run.host.memory_peak_bytes or 0 for run in killed)
        wanted, basis = max(wanted, 2 * limit), f"job {killed[-1].job} was killed for its memory at {units.size(limit)}"
    elif had and waits_for_memory(known[-1]):
        wanted, basis = max(wanted, 2 * had), f"{basis}, and it waited for memory"
    elif not proven:
        return None
    elif had and wanted < had and (reason := _reason_to_keep(proven, was_ever_killed)):
        wanted, basis = had, f"{basis}, but {reason}"
    elif had and _MARGIN * peak <= had < wanted:
        wanted = had
    is_kept = had and wanted <= had and (killed or wanted > _WORTH_A_CUT * had)
    gibibytes = math.ceil(wanted / _GIB)
    return _row("memory", had, had if had and is_kept else gibibytes * _GIB, f"--mem={gibibytes}G", basis)


def waits_for_memory(run: Run) -> bool:
    return run.is_paced_by_its_work and _share(run, run.host.memory_pressure) >= _MUCH_WAIT


def _got_through_its_work(run: Run) -> bool:
    did_work = run.totals.gpus_used or (run.host.cpu or 0) >= _LEAST_CPU_SECONDS
    return bool(did_work) and run.is_whole and run.is_sound and not (run.totals.stuck or run.host.oom_kills)


def _reason_to_keep(runs: Sequence[Run], was_ever_killed: bool) -> str | None:
    if was_ever_killed:
        return "another run of it was killed for its memory"
    if any((run.host.memory_pressure or 0) >= _SOME_WAIT * run.seconds for run in runs):
        return "at times it waited for memory"
    if any((run.host.io_pressure or run.host.blocked or 0) >= _MUCH_WAIT * run.seconds for run in runs):
        return "it waits for storage, and the rest caches its files"
    return None


def _time_limit(runs: Sequence[Run]) -> Row | None:
    finished = [run for run in runs if run.is_whole and run.is_paced_by_its_work]
    if not finished:
        return None
    # One that still runs, or was killed, needs at least as long as it has had.
    longest = max(run.seconds for run in runs if not (run.totals.stuck or run.is_mostly_wasted))
    minutes = math.ceil(_margin(finished) * longest / _TIME_STEP_SECONDS) * _TIME_STEP_SECONDS // 60
    days, time = divmod(minutes, 1440)
    flag = f"--time={f'{days}-' if days else ''}{time // 60:02}:{time % 60:02}:00"
    took = f"the longest of {counted(len(finished), 'run')} took" if finished[1:] else "its one whole run took"
    took = took if longest == max(run.seconds for run in finished) else "an unfinished run took"
    return _row("time", None, 60 * minutes, flag, f"{took} {units.duration(longest)} on these GPUs")
