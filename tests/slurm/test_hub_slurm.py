"""The packaged hub, under its own user, reads the guest's slurmdbd."""

import json
import time
from decimal import Decimal

import pytest
from pytest import approx

from tests.slurm.guest import cancel_all, next_second, sbatch, sh, until
from tests.slurm.hub import ask

ACCOUNTS = """
sacctmgr -i add account physics,biology
sacctmgr -i add qos high
sacctmgr -i add user alice account=physics qos=normal,high defaultqos=normal
sacctmgr -i add user bob account=biology
"""
SLACK_SECONDS = 10
"""For each GPU of a run, as in `--reconcile`."""


@pytest.fixture
def accounts(accounting):
    """Slurm gives a user with a default account that one, so the other tests need them gone."""
    sh(ACCOUNTS)
    yield
    cancel_all()
    until(lambda: not sh("sacctmgr -i delete user alice,bob >/dev/null 2>&1; sacctmgr -n show user alice,bob"))


def report_when(since, condition):
    def found():
        time.sleep(3)
        report = ask(f"report?since=@{since}")
        return report.get("differences") is not None and condition(report) and report

    return until(found)


def runs(service, count):
    service.when(lambda scrape: len(scrape.holdings()) == count)


def test_a_morning_gives_a_bill_that_agrees_with_sacct_job_by_job(reading, accounts, service):
    since = next_second()
    requeued = sbatch("alice", "-A physics --qos high -t 30 --gres=gpu:2")
    runs(service, 2)
    array = sbatch("bob", "-A biology --gres=gpu:1 --array=7-8 --hold")
    for count, task in enumerate((7, 8), 3):
        sh(f"scontrol release {array}_{task}")
        runs(service, count)
    report_when(since, lambda report: sum(row["started"] for row in report["queue"] or ()) == 3)

    sh("systemctl stop gpuledger-hub")
    sh(f"scontrol suspend {array}_8; scontrol requeuehold {requeued}")
    runs(service, 2)
    time.sleep(15)
    sh(f"scontrol release {requeued}; scontrol update job={requeued} starttime=now")
    runs(service, 4)
    sh(f"scontrol resume {array}_8; scancel {array}_7")
    runs(service, 3)
    failed = sbatch("bob", "-A biology --gres=gpu:4", "sleep 20; exit 3")
    queued_at = time.time()
    time.sleep(15)  # one GPU is free, and a job waits
    sh(f"scancel {array}_8 {requeued}")
    waited = time.time() - queued_at
    until(lambda: not sh("squeue -h"))
    sh("scontrol create reservation reservationname=course start=now duration=9 nodes=node1 users=root")
    reserved_at = time.time()
    time.sleep(10)
    sh("scontrol delete reservation=course")
    reserved = time.time() - reserved_at
    sh("scontrol update node=node1 state=drain reason='fan | broken\nagain'")
    drained_at = time.time()
    sh("systemctl start gpuledger-hub")
    reading.wait_until_ready()
    report_when(since, lambda report: report["differences"]["jobs"] and not report["queue"][0]["waiting"])
    until_ = next_second()
    report_when(until_ - 300, lambda report: time.time() > until_ + 20)

    fields = "JobID,Account,QOS,ElapsedRaw,Suspended,AllocTRES"
    theirs = {}
    for line in sh(f"sacct -aXDPn -S now-1hours -o {fields} -j {requeued},{array},{failed}").splitlines():
        job, account, qos, elapsed, suspended, tres = line.split("|")
        gpus, paused = int(tres.split("gres/gpu=")[1][0]), int(suspended[-2:]) + 60 * int(suspended[-5:-3])
        _, seconds, slack = theirs.get(job, (None, 0, 0))
        theirs[job] = (account, qos), seconds + gpus * (int(elapsed) + paused), slack + gpus * SLACK_SECONDS
    months = {time.strftime("%Y-%m", time.localtime(at)) for at in (since, until_)}
    bills = [json.loads(sh(f"gpuledger bill --month {month} --format json")) for month in months]
    lines = [line for bill in bills for line in bill["lines"]]
    print(theirs, bills, sh(f"gpuledger report --since @{since} --until @{until_}"))
    assert {line["job"] for line in lines} == set(theirs) == {requeued, f"{array}_7", f"{array}_8", failed}
    for job, (payer, seconds, slack) in theirs.items():
        own = [line for line in lines if line["job"] == job]
        assert {(line["account"], line["qos"]) for line in own} == {payer}
        assert 3600 * sum(line["gpu_hours"] for line in own) == approx(seconds, abs=slack)
        assert {line["price"] for line in own} == {"250" if job == requeued else "100"}
    for bill in bills:
        assert sum(Decimal(line["amount"]) for line in bill["lines"]) == Decimal(bill["total"]["amount"])
        assert bill["reservations"] == []

    report = ask(f"report?since=@{since}&until=@{until_}")
    (suspension,) = report["differences"]["largest"]
    assert (suspension["job"], suspension["unexplained_hours"]) == (f"{array}_8", 0)
    assert "suspended" in suspension["explanation"]
    seconds = {key[:-6]: 3600 * value for key, value in report["hours_by_model"]["total"].items() if "_hours" in key}
    assert seconds["down"] == approx(4 * (until_ - drained_at), abs=4 * 5)
    assert seconds["reserved"] == approx(4 * reserved, abs=4 * 5)
    assert seconds["free_jobs_waited"] >= waited - 5 and seconds["free_nothing_waited"] > 10
    assert not seconds["free_unexplained"]
    assert [row["reason"] for row in report["hours_by_model"]["reasons"]] == ["fan | broken again", "course"]
    assert report["queue"][0]["started"] == 5 and report["queue"][0]["max_wait_seconds"] >= waited - 2

    job = json.loads(sh(f"gpuledger job {requeued} --format json"))
    assert (job["state"], job["qos"], job["time_limit_seconds"]) == ("CANCELLED", "high", 1800)
    assert "Slurm: FAILED, exit code 3, waited" in sh(f"gpuledger job {failed}")


@pytest.fixture
def private_data(accounting):
    def restart(edit):
        sh(f"sed -i '{edit}' /etc/slurm/slurmdbd.conf; systemctl restart slurmdbd")
        until(lambda: sh("sacctmgr -n show cluster || true"))

    restart("$a PrivateData=jobs,events,reservations")
    yield
    restart("/^PrivateData/d")
    sh("sacctmgr -i delete user gpuledger-hub || true")


def test_what_private_data_hides_is_unknown_until_the_hub_is_an_operator(private_data, reading, service):
    since = next_second()
    job = sbatch("alice", "--gres=gpu:1")
    runs(service, 1)
    hidden = report_when(since, lambda report: report["total"]["allocated_hours"] > 10 / 3600)
    cancel_all()
    total = hidden["hours_by_model"]["total"]
    assert hidden["queue"] is None and hidden["differences"]["jobs"] == 0
    assert [total[f"{part}_hours"] for part in ("down", "reserved", "free_nothing_waited")] == [None] * 3
    assert total["free_unexplained_hours"] == approx(total["free_hours"])
    assert any("PrivateData in slurmdbd.conf hides that from gpuledger-hub" in note for note in hidden["notes"])

    sh("sacctmgr -i add user gpuledger-hub account=root adminlevel=operator")
    known = report_when(since, lambda report: report["queue"] and not any("Slurm" in note for note in report["notes"]))
    assert known["queue"][0]["started"] == 1 and known["hours_by_model"]["total"]["down_hours"] == 0
    assert json.loads(sh(f"gpuledger job {job} --format json"))["qos"] == "normal"
