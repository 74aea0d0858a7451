"""The recording rules. docs/trends.md explains the step, and why not `increase`."""

from functools import cache
from string import ascii_lowercase, digits
from typing import Any

from gpuledger.common.promql import select
from gpuledger.definitions import wasted
from gpuledger.ledger.accounts import HELD_STATES, States

USER_COUNTERS = ("gpu_seconds", wasted.COUNTER, "energy_joules", wasted.STUCK_COUNTER)
GPU_COUNTERS = ("gpu_seconds", "energy_joules")
GROUPINGS = ("account", "partition", "model")
_ENDINGS = digits + ascii_lowercase
STATE_PARTS = HELD_STATES, tuple(state for state in States._fields if state not in HELD_STATES)
"""Each shard of the cards' time is split by state. The parts share no series, so they need no label."""
NEW_OFFSET, OLD_OFFSET = 30, 90
"""A step is the last scrape at least this many seconds before the evaluation, less the last that many before it."""
REACH = 3600
"""How far back the older scrape is looked for, and how young a counter must be to count whole without one."""
SUM_OFFSETS = {"1m": "90s", "1h": "150s", "1d": "10m"}
"""By its grain, how far back a rule that sums another looks."""


@cache
def _endings(shards: int) -> list[str]:
    return [_ENDINGS[number::shards] for number in range(shards)]


def user_shards(counter: str, shards: int) -> int:
    """Each shard of a user rule is split again by the user's name. Time, with a series for each state, costs most."""
    return min(len(_ENDINGS), shards * (5 if counter == "gpu_seconds" else 3))


def shard_of(value: str, shards: int) -> int:
    return next((shard for shard, endings in enumerate(_endings(shards)) if value[-1:] in endings), 0)


def shard_matcher(label: str, shard: int, shards: int) -> str:
    """By the label's last character. The first shard takes all that the others leave."""
    if shards == 1:
        return ""
    endings = _endings(shards)
    return f'{label}=~".*[{endings[shard]}]"' if shard else f'{label}!~".*[{"".join(endings[1:])}]"'


def _now_and_before(*selectors: str) -> list[str]:
    """Only the old value is worth an hour's search."""
    windows = f"[2m] offset {NEW_OFFSET}s", f"[{REACH // 3600}h] offset {OLD_OFFSET}s"
    return [f"last_over_time({selector}{window})" for selector in selectors for window in windows]


def _step(counter: str, first_seen: str) -> str:
    """What each series of a counter gained in the last minute."""
    new, old, born, born_before = _now_and_before(counter, first_seen)
    return (
        f"  clamp_min({new} - (\n"
        f"    {old}\n"
        f"      unless {born} != {born_before}\n"
        f"    or 0 * ({born} > time() - {REACH})\n"
        "  ), 0)\n"
    )


def _step_by_state(counter: str, first_seen: str) -> str:
    """The same where `first_seen` lacks a label of the counter. That takes one more reading of it."""
    new, old, born, born_before = _now_and_before(counter, first_seen)
    return (
        f"  clamp_min({new} - {old}, 0)\n"
        f"    unless ignoring (state) {born} != {born_before}\n"
        "  or\n"
        f"  {new}\n"
        f"    and ignoring (state) {born} > time() - {REACH}\n"
    )


def _sparse_step(counter: str, first_seen: str) -> str:
    """The same for a counter that is absent while it is 0.

    When a ledger is wiped such a series ends, so its last value is still found beside the new `first_seen`.
    """
    new, old, born, born_before = _now_and_before(counter, first_seen)
    return (
        f"  ({new} - {old} >= 0\n"
        f"    or {new} unless {old})\n"
        f"    and {born} == {born_before}\n"
        "  or\n"
        f"  ({new}\n"
        f"    unless {new} >= {old})\n"
        f"    and {born} > time() - {REACH}\n"
    )


def _user_step(name: str, shard: int, shards: int) -> dict[str, Any]:
    matcher = shard_matcher("user", shard, shards)
    gain = {"gpu_seconds": _step_by_state, wasted.STUCK_COUNTER: _sparse_step}.get(name, _step)
    counter = select(f"gpuledger_user_{name}_total", matcher)
    step = gain(counter, select("gpuledger_user_first_seen_timestamp_seconds", matcher))
    labels = ", ".join(("cluster", "user", *GROUPINGS, "state"))
    return {"record": f"user:gpuledger_{name}:step1m", "expr": f"sum by ({labels}) (\n{step})\n"}


def _cluster_step(name: str, shard: int, shards: int, states: tuple[str, ...] = ()) -> dict[str, Any]:
    matcher = shard_matcher("gpu", shard, shards)
    in_states = f'state=~"{"|".join(states)}"' if states else ""
    counter = select(f"gpuledger_gpu_{name.removeprefix('gpu_')}_total", matcher, in_states)
    step = (_step_by_state if states else _step)(counter, select("gpuledger_gpu_first_seen_timestamp_seconds", matcher))
    # A driver upgrade gives a card two info series for a moment.
    card, info = "cluster, instance, uuid", select("gpuledger_gpu_info", matcher)
    model = f"topk by ({card}) (1, last_over_time({info}[2m] offset {NEW_OFFSET}s))"
    return {
        "record": f"cluster:gpuledger_{name}:step1m",
        "expr": f"sum by (cluster, model, state) ((\n{step}) * on ({card}) group_left (model) {model})\n",
    }


def _steps(shards: int) -> dict[str, dict[str, Any]]:
    """By the name of its group. Prometheus gives a group one core, so each part of these costly rules has its own."""
    rules = {}
    for group, name in zip(("user-time", "user-dormancy", "user-energy", "user-stuck"), USER_COUNTERS, strict=True):
        for shard in range(parts := user_shards(name, shards)):
            rules[_numbered(group, shard)] = _labelled(_user_step(name, shard, parts), shard)
    time, energy = GPU_COUNTERS
    for shard in range(shards):
        for part, (group, states) in enumerate(zip(("cluster-time", "cluster-unheld"), STATE_PARTS, strict=True)):
            rules[_numbered(group, shard)] = _labelled(_cluster_step(time, shard, shards, states), part, shard)
        rules[_numbered("cluster-energy", shard)] = _labelled(_cluster_step(energy, shard, shards), 0, shard)
    return rules


def _numbered(group: str, shard: int) -> str:
    return f"{group}-{shard}" if shard else group


def _labelled(rule: dict[str, Any], part: int, shard: int = 0) -> dict[str, Any]:
    """An empty label is not stored. It only tells promtool that the parts of a rule are not copies."""
    labels = ({f"part_{part}": ""} if part else {}) | ({"shard": str(shard)} if shard else {})
    return rule | ({"labels": labels} if labels else {})


def _sum(rule: str, window: str) -> str:
    """Prometheus 2 includes a window's left edge, which the evaluation before has counted, so that is taken off."""
    offset = SUM_OFFSETS[window]
    whole = f"sum_over_time({rule}[{window}1ms] offset {offset})"
    return f"{whole}\n- sum_over_time({rule}[1ms] offset {window}{offset})\nor {whole}\n"


def groups(shards: int = 1) -> list[dict[str, Any]]:
    """A rule that reads another looks far enough back for it to be stored."""
    steps = _steps(shards)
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
