"""How often healthy runs in published measurements would be called stuck. docs/stuck.md explains the figures."""

import csv
import gzip
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.stuck import StuckTimes
from gpuledger.settings.config import Config

from bench.advise import DATA, MISO_WATTS

L40S_WATTS = 350
"""The card's default limit. The set does not state its own."""
HOURS = 4


class Run(NamedTuple):
    name: str
    program: str
    step: float
    """The seconds between its readings."""
    gpus: list[list[tuple[float, float, float]]]
    """Each one's readings of the three signs. A sign that the data lacks is 0, which speaks against the run."""


def milabench(data: Path) -> dict[str, list[Run]]:
    """By machine, the runs that reported a speed and did not fail. -15 is how the suite ends a run that is done."""
    readings = defaultdict(lambda: defaultdict(list))
    with gzip.open(data / "perf-milabench/samples.csv.gz", "rt") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: int(row["seq"])):
            signs = float(row["util_pct"]) / 100, float(row["power_w"] or 0) / L40S_WATTS, 0.0
            readings[row["machine"], row["run"]][row["gpu"]].append(signs)
    runs = defaultdict(list)
    with (data / "perf-milabench/runs.csv").open() as file:
        for row in csv.DictReader(file):
            gpus = list(readings[row["machine"], row["run"]].values())
            if gpus and int(row["rates"]) and row["return_code"] in ("0", "-15"):
                step = (float(row["end"]) - float(row["start"])) / max(map(len, gpus))
                runs[row["machine"]].append(Run(row["run"], row["bench"], step, gpus))
    return dict(runs)


def miso(data: Path) -> list[Run]:
    """It has all three signs, but only one reading of each workload."""
    with (data / "perf-miso-mig/mig-step-times.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["slice"] == "7g.40gb"]
    scales = {"full_gpu_util_pct": 100, "full_power_w": MISO_WATTS, "full_mem_util_pct": 100}
    return [
        Run(row["batch_size"], row["model"], 5, [[tuple(float(row[key]) / full for key, full in scales.items())]])
        for row in rows
    ]


def is_called_stuck(readings, step, config):
    """By the code that books stuck time."""
    times, holding, elapsed = StuckTimes(config), SimpleNamespace(serial=1, stuck_for=0), round(step * SECOND)
    for signs in readings:
        _, holding.stuck_for, _ = times.advance(holding, signs, elapsed, elapsed)
        if holding.stuck_for:
            return True
    return False


def as_recorded(readings, step):
    return readings


def steady_state(readings, step):
    """The middle half of the time from its first work to its last, over and over."""
    working = [number for number, (busy, _, _) in enumerate(readings) if busy] or [0]
    margin = (working[-1] - working[0] + 1) // 4
    return islice(cycle(readings[working[0] + margin : working[-1] + 1 - margin]), round(HOURS * 3600 / step))


def without_pauses(readings, step):
    """Its readings at over 95% busy, over and over, since each pause starts the half hour again."""
    return islice(cycle(signs for signs in readings if signs[0] > 0.95), round(HOURS * 3600 / step))


def worst_reading(readings, step):
    """The least power at over 95% busy, for the whole time."""
    return [min(readings, key=lambda signs: (signs[0] <= 0.95, signs[1]))] * round(HOURS * 3600 / step)


def called_stuck(runs, replay, config):
    """On any of their GPUs."""
    return [run for run in runs if any(is_called_stuck(replay(gpu, run.step), run.step, config) for gpu in run.gpus)]


def _line(title, found, runs):
    programs = sorted({run.program for run in found})
    return f"  {title}: {len(found)} of {len(runs)} runs" + (f" ({', '.join(programs)})" if programs else "")


def main():
    machines = milabench(DATA)
    sets = {
        "milabench on L40S, with no memory activity": machines["4xL40S"],
        "milabench on A100, with neither power nor memory activity": machines["8xA100"],
        "MISO on A100, with all three signs": miso(DATA),
    }
    for name, runs in sets.items():
        longest = max(run.step * len(run.gpus[0]) for run in runs)
        print(f"{name}: {len({run.program for run in runs})} programs, of at most {longest:.0f} s")
        for replay in (as_recorded, steady_state, without_pauses, worst_reading):
            print(_line(replay.__name__.replace("_", " "), called_stuck(runs, replay, Config()), runs))
    print("milabench on L40S, without pauses, at other values of stuck_power_ratio")
    for ratio in (0.25, 0.3, 0.35, 0.4, 0.45, 0.5):
        found = called_stuck(machines["4xL40S"], without_pauses, Config(stuck_power_ratio=ratio))
        print(_line(ratio, found, machines["4xL40S"]))


if __name__ == "__main__":
    main()
