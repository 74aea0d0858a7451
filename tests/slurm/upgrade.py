"""What an upgrade from release 0.1.0 must keep, whichever package manager makes it."""

import json
import time
from pathlib import Path

from pytest import approx

from tests.slurm.guest import cancel_all, held, pid_of, sbatch, sh, work
from tests.support.daemon import get

EDITS = {
    Path("/etc/default/gpuledger"): 'ARGS="--compat dcgm"\n',
    Path("/etc/gpuledger/site.yml"): "price_per_gpu_hour: 2\n",
}
LEDGER = Path("/var/lib/gpuledger/ledger.db")


def state(name):
    return sh(f"systemctl is-enabled {name}; systemctl is-active {name}; true").split()


def seconds_by_job():
    rows = json.loads(sh("gpuledger report --by job --format json"))["rows"]
    return {row["job"]: 3600 * row["allocated_hours"] for row in rows}


def check_upgrade(service, driver, upgrade):
    """The old package is installed. One job ends before the command `upgrade`, and another runs through it."""
    assert sh("gpuledger --version") == "gpuledger 0.1.0"
    assert state("gpuledger") == ["enabled", "active"]
    for path, line in EDITS.items():
        path.write_text(path.read_text() + line)
    texts = {path: path.read_text() for path in EDITS}
    service.restart()

    ended, running = sbatch("bob", "--gres=gpu:2", "exec sleep 998"), sbatch("alice", "--gres=gpu:1")
    holdings = held(running, "alice")
    service.holds(holdings | held(ended, "bob"))
    [(_, _, gpu, _)] = holdings
    work(driver, int(gpu), pid_of("alice", "sleep 999"))
    service.watch(3)
    sh(f"scancel {ended}")
    service.holds(holdings)
    before, began = service.watch(2).after, time.monotonic()
    assert before.labels("build_info", "version") == {("0.1.0",)}
    assert before.total("job_gpu_seconds_total", jobid=running, state="busy") > 0

    sh(upgrade)
    service.wait_until_ready()
    growth, elapsed = service.watch(4), time.monotonic() - began
    after = growth.after
    [(version,)] = after.labels("build_info", "version")
    assert version != "0.1.0" and sh("gpuledger --version") == f"gpuledger {version}"
    assert after.holdings() == holdings
    assert growth.rate("job_gpu_seconds_total", jobid=running, state="busy") == approx(0.6, abs=0.05)

    assert {key: value for key, value in before.counters().items() if after.series.get(key, -1) < value} == {}
    births = {key: value for key, value in before.series.items() if "first_seen" in key[0]}
    assert births and births.items() <= after.series.items()
    charged = [scrape.total("job_gpu_seconds_total", jobid=running) for scrape in (before, after)]
    assert charged[1] - charged[0] == approx(elapsed, abs=4)

    assert {path: path.read_text() for path in EDITS} == texts
    assert after.select("DCGM_FI_DEV_GPU_UTIL")
    assert LEDGER.with_name("ledger.db.format-1").exists()
    assert not Path("/usr/lib/gpuledger/gpuledger/times.py").exists()  # only 0.1.0 has it

    with driver.changing():
        driver.cards[int(gpu)].values |= {"compute": [], "load": [(0, 0)]}
    cancel_all()
    last = service.holds(set())
    assert seconds_by_job() == {
        ended: approx(before.total("job_gpu_seconds_total", jobid=ended), abs=0.01),
        running: approx(last.total("job_gpu_seconds_total", jobid=running), abs=0.01),
    }
    assert "Traceback" not in service.log


def check_removal(service, remove):
    sh(remove)
    assert get(f"{service.url}/-/healthy")[0] is None
    left = "/usr/bin/gpuledger", "/usr/lib/gpuledger", "/etc/systemd/system/multi-user.target.wants/gpuledger.service"
    assert [path for path in map(Path, left) if path.exists() or path.is_symlink()] == []
    assert LEDGER.exists()
