"""Gives a Prometheus a past: imports samples, and evaluates the shipped recording rules over them."""

import json
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from gpuledger.assets import recording
from gpuledger.common.promql import series
from gpuledger.inputs.durations import seconds
from gpuledger.simulate.recorder import END

from scripts import servers, tools

_PHASE_SECONDS = 17
"""A live Prometheus does not evaluate on the minute either."""
_MAX_STEPS = 10_000


def load(directory: Path, openmetrics: Path) -> None:
    """promtool reads the whole file for each block, so the blocks are made long."""
    command = [tools.find("promtool"), "tsdb", "create-blocks-from", "--max-block-duration=100000h", "openmetrics"]
    (directory / "data").mkdir(parents=True, exist_ok=True)
    subprocess.run([*command, openmetrics, directory / "data"], check=True, stdout=subprocess.DEVNULL)


def schedule(directory: Path, rule_file: Path) -> dict[float | str, float]:
    """By interval, how far into it Prometheus will run the file's hourly and daily groups.

    That follows from a hash of their names and the file's path. promtool keeps to it, so its queries give it away.
    """
    log = directory / "queries.log"
    with servers.prometheus(directory, {"global": {"query_log_file": str(log)}}) as empty:
        command = [tools.find("promtool"), "tsdb", "create-blocks-from", "--max-block-duration=100000h", "rules"]
        options = [f"--url={empty.url}", "--start=1000000000", "--end=1000200000", f"--output-dir={directory}/none"]
        subprocess.run([*command, *options, rule_file], check=True, capture_output=True)
    asked = [json.loads(line)["params"] for line in log.read_text().splitlines()]
    starts = {query["step"]: datetime.fromisoformat(query["start"].replace("Z", "+00:00")) for query in asked}
    return {step: start.timestamp() % step for step, start in starts.items() if step > 60}


def record(
    directory: Path,
    start: float,
    end: float,
    shards: int = 1,
    phases: Mapping[float | str, float] | None = None,
    is_missed: Callable[[str, float], bool] = lambda group, at: False,
) -> None:
    """A rule can be evaluated once those that it reads are loaded, which takes a restart.

    `phases` are by a group's name or its interval.
    """
    waiting = [(rule, group) for group in recording.groups(shards) for rule in group["rules"]]
    results = directory / "recorded.txt"
    while waiting:
        names = [rule["record"] for rule, _ in waiting]
        ready = [entry for entry in waiting if not any(name in entry[0]["expr"] for name in names)]
        waiting = [entry for entry in waiting if entry not in ready]
        with servers.prometheus(directory, {}) as prometheus, results.open("w") as file:
            with ThreadPoolExecutor(3) as pool:
                file.writelines(
                    pool.map(
                        partial(_evaluate, prometheus, start, end, phases or {}, is_missed), *zip(*ready, strict=True)
                    )
                )
            file.write(END)
        load(directory, results)
    results.unlink()


def _evaluate(
    server: servers.Prometheus,
    start: float,
    end: float,
    phases: Mapping[float | str, float],
    is_missed: Callable[[str, float], bool],
    rule: dict[str, Any],
    group: dict[str, Any],
) -> str:
    lines: list[str] = []
    step = seconds(group["interval"])
    first = start // step * step + phases.get(group["name"], phases.get(step, _PHASE_SECONDS))
    while first <= end:
        last = min(end, first + (_MAX_STEPS - 1) * step)
        for row in server.api("query_range", query=rule["expr"], start=first, end=last, step=step)["result"]:
            labels = row["metric"] | rule.get("labels", {})
            name = series(rule["record"], (pair for pair in labels.items() if pair[0] != "__name__"))
            lines += (
                f"{name} {value} {stamp}\n" for stamp, value in row["values"] if not is_missed(group["name"], stamp)
            )
        first += _MAX_STEPS * step
    return "".join(lines)
