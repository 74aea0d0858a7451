"""The Users dashboard over 90 days of 500 simulated users, and the rules that read roll-ups."""

import random
import sys
import tempfile
import time
from pathlib import Path

from gpuledger.assets import job_alerts, recording
from gpuledger.inputs.durations import seconds
from gpuledger.settings.site import SiteSettings
from gpuledger.simulate import recorder

from bench.targets import at_most, missed
from scripts import backfill, servers
from tests.support.grafana import View

DAYS = 90
KEPT = {"1m": 2 * 3600, "1h": DAYS * 86400, "1d": DAYS * 86400}
"""Nothing here reads the minutes further back."""
LEVELS = {
    "user": [
        f'user="user{user}",account="account{user % 50}",partition="p{(user + kind) % 4}",model="m{kind}"'
        for user in range(500)
        for kind in range(2)
    ],
    "account": [f'account="account{number}"' for number in range(50)],
    "partition": [f'partition="p{number}"' for number in range(4)],
    "cluster": [f'model="m{kind}"' for kind in range(2)],
}


def load(directory, now):
    chance = random.Random(1)
    with (directory / "past.txt").open("w") as file:
        file.write(f'gpuledger_build_info{{cluster="simulated"}} 1 {now}\n')
        file.writelines(
            f'cluster:gpuledger_gpus:count{{cluster="simulated"}} 8000 {at}\n'
            for at in range(now - DAYS * 86400, now, 60)
        )
        for grain, kept in KEPT.items():
            stamps = range(now - kept + 17, now, int(seconds(grain)))
            for level, rows in LEVELS.items():
                for name in recording.USER_COUNTERS:
                    states = (
                        [f',state="{s}"' for s in ("busy", "idle", "unmeasured")] if name == "gpu_seconds" else [""]
                    )
                    for labels in (row + state for row in rows for state in states):
                        series = f'{level}:gpuledger_{name}:step{grain}{{cluster="simulated",{labels}}}'
                        file.write("".join(f"{series} {chance.random() * 3600:.3f} {at}\n" for at in stamps))
        file.write(recorder.END)
    backfill.load(directory, directory / "past.txt")


def timed(work):
    started = time.perf_counter()
    assert work()
    return time.perf_counter() - started


def main():
    now = int(time.time())
    with tempfile.TemporaryDirectory() as directory:
        load(Path(directory), now)
        with servers.prometheus(Path(directory), {}) as server:
            for days in (DAYS, 45):
                view = View(server, "users", days * 86400, now)
                times = {
                    title: timed(lambda v=view, t=title, p=panel: all(v.rows(t, i) for i in range(len(p["targets"]))))
                    for title, panel in view.panels.items()
                }
                slowest = max(times, key=times.get)
                at_most(f"slowest panel over {days} days ({slowest}; its queries in turn)", times[slowest], 2, " s")
            for group in (group for group in recording.groups() if group["interval"] != "1m"):
                took = timed(lambda g=group: [server.query(rule["expr"], time=now) for rule in g["rules"]])
                at_most(group["name"], took, seconds(group["interval"]) / 6, " s")
            weekly = job_alerts.waste(SiteSettings(low_efficiency_ratio=1))[-1]
            at_most(f"{weekly.name}, over a full week", timed(lambda: server.query(weekly.expr, time=now)), 10, " s")


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))
