"""The recording rules. docs/trends.md explains the step, and why not `increase`."""

from functools import cache
from string import ascii_lowercase, digits
from typing import Any

from gpuledger.definitions import wasted

USER_COUNTERS = ("gpu_seconds", wasted.COUNTER, "energy_joules", wasted.STUCK_COUNTER)
GPU_COUNTERS = ("gpu_seconds", "energy_joules")
GROUPINGS = ("account", "partition", "model")
NEW_OFFSET, OLD_OFFSET = 30, 90
"""A step is the last scrape at least this many seconds before the evaluation, less the last that many before it."""
REACH = 3600
"""How far back the older scrape is looked for, and how young a counter must be to count whole without one."""
SUM_OFFSETS = {"1m": "90s", "1h": "150s", "1d": "10m"}
"""By its grain, how far back a rule that sums another looks."""


@cache
def _endings(shards: int) -> list[str]:
    return [(digits + ascii_lowercase)[number::shards] for number in range(shards)]


def shard_of(value: str, shards: int) -> int:
    return next((shard for shard, endings in enumerate(_endings(shards)) if value[-1:] in endings), 0)


def shard_matcher(label: str, shard: int, shards: int) -> str:
    """By the label's last character. The first shard takes all that the others leave."""
    if shards == 1:
        return ""
    endings = _endings(shards)
    return f'{{{label}=~".*[{endings[shard]}]"}}' if shard else f'{{{label}!~".*[{"".join(endings[1:])}]"}}'


def _now_and_before(matcher: str, *names: str) -> list[str]:
    """Only the old value is worth an hour's search."""
    windows = f"[2m] offset {NEW_OFFSET}s", f"[{REACH // 3600}h] offset {OLD_OFFSET}s"
    return [f"last_over_time({name}{matcher}{window})" for name in names for window in windows]


def _step(counter: str, first_seen: str, matcher: str) -> str:
    """What each series of a counter gained in the last minute."""
    new, old, born, born_before = _now_and_before(matcher, counter, first_seen)
    return (
        f"  clamp_min({new} - {old}, 0)\n"
        f"    and ignoring (state) {born} == {born_before}\n"
        "  or\n"
        f"  {new}\n"
        f"    and ignoring (state) time() - {born} < {REACH}\n"
    )


def _sparse_step(counter: str, first_seen: str, matcher: str) -> str:
    """The same for a counter that is absent while it is 0.

    When a ledger is wiped such a series ends, so its last value is still found beside the new `first_seen`.
    """
    new, old, born, born_before = _now_and_before(matcher, counter, first_seen)
    return (
        f"  ({new} - {old} >= 0\n"
        f"    or {new} unless {old})\n"
        f"    and {born} == {born_before}\n"
        "  or\n"
        f"  ({new}\n"
        f"    unless {new} >= {old})\n"
        f"    and time() - {born} < {REACH}\n"
    )


def _user_step(name: str, shard: int, shards: int) -> dict[str, Any]:
    matcher = shard_matcher("user", shard, shards)
    gain = _sparse_step if name == wasted.STUCK_COUNTER else _step
    step = gain(f"gpuledger_user_{name}_total", "gpuledger_user_first_seen_timestamp_seconds", matcher)
    labels = ", ".join(("cluster", "user", *GROUPINGS, "state"))
    return {"record": f"user:gpuledger_{name}:step1m", "expr": f"sum by ({labels}) (\n{step})\n"}


def _cluster_step(name: str, shard: int, shards: int) -> dict[str, Any]:
    matcher = shard_matcher("gpu", shard, shards)
    counter = f"gpuledger_gpu_{name.removeprefix('gpu_')}_total"
    step = _step(counter, "gpuledger_gpu_first_seen_timestamp_seconds", matcher)
    # A driver upgrade gives a card two info series for a moment.
    card = "cluster, instance, uuid"
    model = f"topk by ({card}) (1, last_over_time(gpuledger_gpu_info{matcher}[2m] offset {NEW_OFFSET}s))"
    return {
        "record": f"cluster:gpuledger_{name}:step1m",
        "expr": f"sum by (cluster, model, state) ((\n{step}) * on ({card}) group_left (model) {model})\n",
        **({"labels": {"shard": str(shard)}} if shard else {}),
    }


def _steps(shard: int, shards: int) -> dict[str, dict[str, Any]]:
    """Prometheus gives a group one core, so each of these costly rules has its own."""
    rules = [_user_step(name, shard, shards) for name in USER_COUNTERS]
    rules += [_cluster_step(name, shard, shards) for name in GPU_COUNTERS]
    names = ("user-time", "user-dormancy", "user-energy", "user-stuck", "cluster-time", "cluster-energy")
    return {f"{name}-{shard}" if shard else name: rule for name, rule in zip(names, rules, strict=True)}


def _sum(rule: str, window: str) -> str:
    """Prometheus 2 includes a window's left edge, which the evaluation before has counted, so that is taken off."""
    offset = SUM_OFFSETS[window]
    whole = f"sum_over_time({rule}[{window}1ms] offset {offset})"
    return f"{whole}\n- sum_over_time({rule}[1ms] offset {window}{offset})\nor {whole}\n"


def groups(shards: int = 1) -> list[dict[str, Any]]:
    """A rule that reads another looks far enough back for it to be stored."""
    steps = {name: rule for shard in range(shards) for name, rule in _steps(shard, shards).items()}
    regrouped = [
        {
            "record": f"{label}:gpuledger_{name}:step1m",
            "expr": f"sum by (cluster, {label}, state) (\n{_sum(f'user:gpuledger_{name}:step1m', '1m')})\n",
        }
        for label in GROUPINGS
        for name in USER_COUNTERS
    ]
    counts = [
        {"record": "instance:gpuledger_gpus:count", "expr": "count without (gpu, uuid) (gpuledger_gpu_up)"},
        {"record": "cluster:gpuledger_gpus:count", "expr": 'count by (cluster) (gpuledger_gpu_up{uuid!=""})'},
        {
            "record": "user:gpuledger_environment_grants:count",
            "expr": f'count by (cluster, user, source) (gpuledger_job_gpu_info{{source="{wasted.UNPROVEN_SOURCE}"}})',
        },
    ]
    stems = dict.fromkeys(rule["record"].removesuffix("1m") for rule in (*steps.values(), *regrouped))
    hourly = [{"record": f"{stem}1h", "expr": _sum(f"{stem}1m", "1h")} for stem in stems]
    daily = [{"record": f"{stem}1d", "expr": _sum(f"{stem}1h", "1d")} for stem in stems]
    return [
        {"name": f"gpuledger-{name}", "interval": interval, "rules": rules}
        for name, interval, rules in (
            *((name, "1m", [rule]) for name, rule in steps.items()),
            ("regrouped", "1m", regrouped + counts),
            ("hourly", "1h", hourly),
            ("daily", "1d", daily),
        )
    ]
