"""advise's predictions on published measurements, leaving out one whole model family at a time."""

import csv
import math
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import fmean, median

from gpuledger.analysis.likeness import Request, credible
from gpuledger.analysis.ratio_model import Observation, fit
from gpuledger.analysis.runs import Kind

DATA = Path(__file__).parents[2] / "shared/data"
MISO_WATTS, MISO_MEBIBYTES = 250, 40960
"""The set does not state its card's power limit. No reading in it exceeds that of the PCIe A100."""


def _rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def mig_samples(data):
    """By the slices out of seven."""
    rows, found = _rows(data / "perf-miso-mig/mig-step-times.csv"), defaultdict(list)
    whole = {(r["model"], r["batch_size"]): float(r["mean_step_s"]) for r in rows if r["slice"] == "7g.40gb"}
    for row in (row for row in rows if row["slice"] != "7g.40gb"):
        features = {
            "activity": float(row["full_gpu_util_pct"]) / 100,
            "power": float(row["full_power_w"]) / MISO_WATTS,
            "memory_activity": float(row["full_mem_util_pct"]) / 100,
            "memory": float(row["full_mem_used_mib"]) / MISO_MEBIBYTES,
        }
        slowdown = float(row["mean_step_s"]) / whole[row["model"], row["batch_size"]]
        found[int(row["slice"][0])].append(Observation(row["model"], features, slowdown))
    return dict(found)


def gavel_runs(data):
    """By workload, whose first word is its family, and by GPU: the time, and what was read during it."""
    runs = defaultdict(dict)
    for row in _rows(data / "perf-gavel/alone.csv"):
        if (row["placement"], row["gpus"]) == ("packed", "1") and float(row["steps_per_s"]):
            runs[row["model"].split("-")[0], row["model"], row["batch_size"]][row["gpu"]] = (
                1 / float(row["steps_per_s"]),
                {},
            )
    return runs


def zeus_runs(data):
    runs = defaultdict(dict)
    for path in sorted(data.glob("perf-zeus/*.csv")):
        rows = _rows(path)
        limit = max(int(row["power_limit"]) for row in rows)
        for row in (row for row in rows if int(row["power_limit"]) == limit):
            workload = "bert" if "bert" in row["network"] else row["network"], *list(row.values())[:4]
            readings = {"power": float(row["average_power"]) / limit}
            runs[workload][path.stem.rpartition("_")[2]] = float(row["time_per_epoch"]), readings
    return runs


def model_samples(runs, with_third):
    """By the GPU that was used and the one asked about; `with_third`, once for each other that it also ran on."""
    found = defaultdict(list)
    for workload, on in runs.items():
        for devices in permutations(on, 3 if with_third else 2):
            (seconds, readings), (there, _), *third = (on[device] for device in devices)
            features = readings | ({"third": math.log(third[0][0] / seconds)} if third else {})
            found[devices].append(Observation(workload[0], features, there / seconds))
    return dict(found)


def requests(task):
    """A task is a number of slices, or the names of GPU models."""
    if isinstance(task, int):
        return Request(Kind("A100"), 1, 1), Request(Kind("A100", f"{task}g"), 1, task / 7)
    return tuple(Request(Kind(model), 1, 1) for model in task[:2])


def evaluate(tasks):
    """Mean relative errors, and how often the range held."""
    scores = defaultdict(list)
    for task, samples in tasks.items():
        for family in {sample.family for sample in samples}:
            others = [sample for sample in samples if sample.family != family]
            model = fit(others)
            for _, features, truth in (sample for sample in samples if sample.family == family and model):
                if not (estimate := credible(*requests(task), model.estimate(features))):
                    continue
                guesses = {"advise": estimate.ratio, "median": median(sample.ratio for sample in others)}
                for name, guess in (guesses | ({"slice size": 7 / task} if isinstance(task, int) else {})).items():
                    scores[name].append(abs(guess / truth - 1))
                scores["range held"].append(estimate.low <= truth <= estimate.high)
    return {name: fmean(values) for name, values in scores.items()} | {"predictions": len(scores["advise"])}


def results(data):
    tasks = {"MISO, MIG slices": mig_samples(data)}
    for name, runs in (("Gavel", gavel_runs(data)), ("Zeus", zeus_runs(data))):
        tasks[f"{name}, from one GPU"] = model_samples(runs, with_third=False)
        tasks[f"{name}, from two GPUs"] = model_samples(runs, with_third=True)
    return {name: evaluate(task) for name, task in tasks.items()}


if __name__ == "__main__":
    for name, scores in results(DATA).items():
        print(
            f"{name} ({scores.pop('predictions')}):", ", ".join(f"{key} {value:.1%}" for key, value in scores.items())
        )
