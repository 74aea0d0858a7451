"""backfill after six hours without Prometheus: its error on the simulated cluster, and its cost for 1,000 nodes."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path

from gpuledger.assets import recording
from gpuledger.backfill.trends import STEP_RULES
from gpuledger.ledger.accounts import HELD_STATES, States
from gpuledger.simulate import recorder

from bench import commands
from bench.targets import at_most, missed
from scripts import backfill, servers
from tests.support import outage, rig
from tests.support.daemon import COMMAND, answer

HOUR = 3600
USERS = "user:gpuledger_gpu_seconds:step"


def run(server, ledgers, since, until, output):
    """Its JSON, its CPU seconds and its MiB."""
    flags = ["--prometheus", server.url, "--state-dir", ledgers, "--since", f"@{since}", "--until", f"@{until}"]
    with (output.parent / "answer.json").open("w+") as file:
        with subprocess.Popen([*COMMAND, "backfill", *flags, "--output", output, "--format=json"], stdout=file) as own:
            _, status, usage = os.wait4(own.pid, 0)
        assert status == 0
        file.seek(0)
        return json.load(file), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def accuracy(directory):
    def is_down(_, hour):
        return 9.1 < hour < 15.1

    day, added = outage.Outage(directory, 24, is_down, is_down, interval=15), directory / "added.txt"
    truth = day.truth[USERS].total() / HOUR
    with day.prometheus() as server:
        print(f"a day of {truth:.2f} GPU-hours shows as {sum(day.recorded(server, USERS, '1m').values()) / HOUR:.2f}")
        period = "--since", f"@{outage.START}", "--until", f"@{outage.at(24)}"
        print(f"  in report: {answer('report', '--prometheus', server.url, *period)['total']['allocated_hours']:.2f}")
        run(server, day.ledgers, *day.period.values(), added)
    backfill.load(day.data, added)
    with day.prometheus() as server:
        for grain in ("1m", "1h", "1d"):
            hours = sum(day.recorded(server, USERS, grain).values()) / HOUR
            at_most(f"then as {hours:.2f} in step{grain}, off by", 100 * abs(hours / truth - 1), 0.1, "%")
        rule, off = max(day.errors(server).items(), key=lambda entry: abs(entry[1]))
        at_most(f"the worst series of any rule ({rule})", 100 * abs(off), 0.1, "%")
        at_most(
            "samples that a second run adds", run(server, day.ledgers, *day.period.values(), added)[0]["samples"], 0
        )


def copied_ledgers(directory, nodes, hours):
    """Each has a job on every card every four minutes, of 500 users in all."""
    commands.ledger(directory / "template", hours * HOUR // commands.JOB_SECONDS * commands.GPUS)
    for node in range(nodes):
        own = shutil.copytree(directory / "template", directory / f"ledgers/node{node}")
        with closing(sqlite3.connect(own / "ledger.db")) as db:
            db.executescript(f"""UPDATE node SET name = 'node{node}';
                UPDATE gpus SET uuid = replace(uuid, 'GPU-1-', 'GPU-{node}-'), until = until + {hours * HOUR},
                    card = replace(card, 'GPU-1-', 'GPU-{node}-');
                UPDATE jobs SET user = 'user' || ((uid + {8 * node}) % 500),
                    account = 'account' || ((uid + {8 * node}) % 50);
                DELETE FROM live;""")


def scraped_past(directory, nodes, hours, is_down):
    """What backfill reads: the scrapes' times, and the rules' series for 500 users, with made-up values."""

    def lines(series, phase, step):
        stamps = (rig.START + phase + second for second in range(0, hours * HOUR, step))
        return "".join(f"{series} 1 {at}\n" for at in stamps if not is_down((at - rig.START) / HOUR))

    with (directory / "past.txt").open("w") as file:
        for node in range(nodes):
            target = f'cluster="sim",instance="node{node}:19400"'
            file.write(lines(f"gpuledger_build_info{{{target}}}", node % 15, 15))
            for name in ("gpu_first_seen_timestamp_seconds", "gpu_seconds_total", "gpu_energy_joules_total"):
                for gpu, state in product(
                    range(commands.GPUS), ("busy", "stray") if name == "gpu_seconds_total" else [""]
                ):
                    labels = f'{target},gpu="{gpu}",uuid="GPU-{node}-{gpu}",state="{state}"'
                    file.write(lines(f"gpuledger_{name}{{{labels}}}", node % 15, 1800))
        for phase, rule in enumerate(STEP_RULES):
            who = [f'user="user{n}",account="account{n % 50}",partition="main",' for n in range(500)]
            for labels in who if rule.level == "user" else [""]:
                for state in (HELD_STATES if rule.level == "user" else States._fields) if rule.one_state else ("",):
                    own = f'{{cluster="sim",{labels}model="A100",state="{state}"}}'
                    file.write(lines(rule.record + own, 7 * phase, 60))
                    file.write(lines(rule.record.replace("1m", "1h") + own, 1000, HOUR))
        for level in recording.GROUPINGS:
            file.write(lines(f'{level}:gpuledger_gpu_seconds:step1m{{cluster="sim",state="idle"}}', 50, 60))
        file.write(recorder.END)
    backfill.load(directory, directory / "past.txt")


def cost(directory, nodes, hours=10):
    directory.mkdir()
    copied_ledgers(directory, nodes, hours)
    scraped_past(directory, nodes, hours, lambda hour: 2.1 < hour < 8.1)
    with servers.prometheus(directory, {}) as server:
        period = rig.START + HOUR, rig.START + (hours - 1) * HOUR
        found, seconds, mebibytes = run(server, directory / "ledgers", *period, directory / "added.txt")
    print(f"{nodes} nodes: {found['gpu_hours']:,.0f} GPU-hours in {found['samples']:,} samples")
    print(f"  {seconds:.0f} s of CPU, {mebibytes:.0f} MiB", flush=True)
    assert abs(found["gpu_hours"] / (6 * commands.GPUS * nodes) - 1) < 0.01
    return seconds, mebibytes


def main():
    with tempfile.TemporaryDirectory() as directory:
        accuracy(Path(directory))
        (tenth, _), (seconds, mebibytes) = (cost(Path(directory, str(nodes)), nodes) for nodes in (100, 1000))
    at_most("CPU for ten times the nodes", seconds / tenth, 12, " times")
    at_most("memory for 1,000 nodes", mebibytes, 500, " MiB")


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))
