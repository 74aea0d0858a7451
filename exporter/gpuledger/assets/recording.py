"""The recording rules. docs/trends.md explains the step, and why not `increase`."""

from typing import Any

USER_COUNTERS = ("gpu_seconds", "dormant_seconds", "energy_joules")
GPU_COUNTERS = ("gpu_seconds", "energy_joules")
_GROUPINGS = ("account", "partition", "model")


def _step(counter: str, first_seen: str) -> str:
    """What each series of a counter gained in the last minute. Only the old value is worth an hour's search."""
    new, old, born, born_before = (
        f"last_over_time({name}{window})"
        for name in (counter, first_seen)
        for window in ("[2m] offset 30s", "[1h] offset 90s")
    )
    return (
        f"  clamp_min({new} - {old}, 0)\n"
        f"    and ignoring (state) {born} == {born_before}\n"
        "  or\n"
        f"  {new}\n"
        f"    and ignoring (state) time() - {born} < 3600\n"
    )


def _user_step(name: str) -> dict[str, str]:
    step = _step(f"gpuledger_user_{name}_total", "gpuledger_user_first_seen_timestamp_seconds")
    labels = ", ".join(("cluster", "user", *_GROUPINGS, "state"))
    return {"record": f"user:gpuledger_{name}:step1m", "expr": f"sum by ({labels}) (\n{step})\n"}


def _cluster_step(name: str) -> dict[str, str]:
    step = _step(f"gpuledger_gpu_{name.removeprefix('gpu_')}_total", "gpuledger_gpu_first_seen_timestamp_seconds")
    # A driver upgrade gives a card two info series for a moment.
    card = "cluster, instance, uuid"
    model = f"topk by ({card}) (1, last_over_time(gpuledger_gpu_info[2m] offset 30s))"
    return {
        "record": f"cluster:gpuledger_{name}:step1m",
        "expr": f"sum by (cluster, model, state) ((\n{step}) * on ({card}) group_left (model) {model})\n",
    }


def groups() -> list[dict[str, Any]]:
    """A rule that reads another looks far enough back for it to be stored, and cuts between its samples."""
    by_user = [_user_step(name) for name in USER_COUNTERS]
    by_cluster = [_cluster_step(name) for name in GPU_COUNTERS]
    regrouped = [
        {
            "record": rule["record"].replace("user:", f"{label}:"),
            "expr": f"sum by (cluster, {label}, state) (sum_over_time({rule['record']}[1m] offset 90s))",
        }
        for label in _GROUPINGS
        for rule in by_user
    ]
    counts = [
        {"record": "instance:gpuledger_gpus:count", "expr": "count without (gpu, uuid) (gpuledger_gpu_up)"},
        {
            "record": "user:gpuledger_environment_grants:count",
            "expr": 'count by (cluster, user, source) (gpuledger_job_gpu_info{source="environment"})',
        },
    ]
    stems = [rule["record"].removesuffix("1m") for rule in (*by_user, *by_cluster, *regrouped)]
    hourly = [{"record": f"{stem}1h", "expr": f"sum_over_time({stem}1m[1h] offset 150s)"} for stem in stems]
    daily = [{"record": f"{stem}1d", "expr": f"sum_over_time({stem}1h[1d] offset 10m)"} for stem in stems]
    # Prometheus gives a group one core, so each of the costly rules has its own.
    steps = ("user-time", "user-dormancy", "user-energy", "cluster-time", "cluster-energy")
    return [
        {"name": f"gpuledger-{name}", "interval": interval, "rules": rules}
        for name, interval, rules in (
            *((name, "1m", [rule]) for name, rule in zip(steps, (*by_user, *by_cluster), strict=True)),
            ("regrouped", "1m", regrouped + counts),
            ("hourly", "1h", hourly),
            ("daily", "1d", daily),
        )
    ]
