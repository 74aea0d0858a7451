"""No output names a login, no name is split, and no two are merged."""

import json
import pwd
import socket
import threading
from types import SimpleNamespace

import pytest
from gpuledger.common.errors import Problem
from gpuledger.devices.sensors import Sensor
from gpuledger.history.ledgers import Ledgers
from gpuledger.history.masking import MaskedHistory
from gpuledger.inputs.times import Period
from gpuledger.outputs import logins
from gpuledger.outputs.ganglia.metrics import metrics
from gpuledger.outputs.masking import SnapshotMask
from gpuledger.outputs.routes import Routes
from gpuledger.settings import config
from gpuledger.settings.pseudonyms import Pseudonyms

from tests.support.daemon import get
from tests.support.node import ALICE, BOB
from tests.support.rig import START, A, B, Rig, census, job, reading
from tests.support.scrape import Scrape
from tests.support.waiting import until

PERIOD = Period(START - 1, START + 1000)
LOGINS = ("alice", "bob", "carol", "d.ng")
"""The last two have no job on the node."""


@pytest.fixture(autouse=True)
def database(monkeypatch):
    uids = dict.fromkeys(LOGINS, 2000) | {"games": 5}
    monkeypatch.setattr(pwd, "getpwnam", lambda login: SimpleNamespace(pw_uid=uids[login]))
    return uids


@pytest.fixture
def key(tmp_path):
    (tmp_path / "key").write_text("a secret that is long enough")
    return str(tmp_path / "key")


@pytest.fixture(params=[False, True], ids=["key alone", "mask_accounts_and_pods"])
def names(request, key):
    return Pseudonyms(key, request.param)


def pod(name, user, *cards):
    return job(name, user, *cards, scheduler="kubernetes", account=name.partition("/")[0], partition="")


def published(snapshot):
    """The scrape, and the text of every output."""
    routes = Routes(["dcgm", "jobstats"])
    routes.publish(snapshot._replace(expires=float("inf")))
    text, page = (routes.answer(path).body.decode() for path in ("/metrics", "/"))
    return Scrape(text), f"{text} {page} {list(metrics(snapshot))}".lower()


def lived(rig, names):
    """Yields after each stretch of a life with logins in every name."""
    trespasser = job("lxd-carol-dev", "bob", scheduler="none", account="", source="process")
    trespasser = trespasser._replace(job=trespasser.job._replace(uid=1))  # or it would be bob's own jobs' work
    for first, second in (
        (job(1, "bob", A, account="alice"), job(2, "bob", B, account="def-carol", partition="carol-gpu")),
        (job(3, "alice", A, account="alice"), job(4, "alice", B, account="def-alice", app="Alice_train.py")),
        (job(5, "alice", A, account=names.of("alice")), job(6, "bob", B, account="def-alice")),
        (job(7, "alice", A, account="rrg-d.ng-ab"), job(8, "bob", B, account="games-lab")),
        (pod("alice/train-0", "alice", A), pod("hub/jupyter-carol", "bob", B)),
    ):
        cards = [reading(card, 1)._replace(fast_values={(Sensor.POWER,): 100}) for card in (A, B)]
        rig.run(3, cards, census(first, second))
        rig.run(2, [reading(A, 1, 9), cards[1]], census(first, second, trespasser, pids={9: trespasser}))
        yield rig.snapshot


def test_no_output_has_a_login_and_each_series_stays_itself(names):
    mask, before = SnapshotMask(names), {}
    for snapshot in lived(Rig(), names):
        (plain, _), (scrape, everything) = published(snapshot), published(mask(snapshot))
        assert not [login for login in LOGINS if login in everything]
        assert not [login for login in LOGINS if login in repr(mask(snapshot)).lower()], "in a field yet unpublished"
        assert scrape.select("job_gpu_trespass_info") and scrape.labels("DCGM_FI_DEV_POWER_USAGE", "hpc_job") - {("",)}
        assert sorted(scrape.counters().values()) == sorted(plain.counters().values())
        for metric, label in (("job_info", "account"), ("user_gpu_seconds_total", "account"), ("job_info", "jobid")):
            assert len(scrape.labels(metric, label)) == len(plain.labels(metric, label))
        assert all(scrape.counters()[series] >= value for series, value in before.items())
        before = scrape.counters()
    assert bool(scrape.select("job_info", account="games-lab")) != names.masks_accounts_and_pods
    assert scrape.select("job_info", jobid=8, partition="main")
    pods = scrape.labels("job_info", "jobid", "account", scheduler="kubernetes")
    assert [jobid.partition("/")[0] == account for jobid, account in pods] == [True, True]
    assert any(jobid.endswith("/train-0") for jobid, _ in pods) != names.masks_accounts_and_pods


def test_history_has_the_daemons_pseudonyms_and_finds_jobs_by_them(names, tmp_path):
    *_, snapshot = lived(Rig(tmp_path), names)
    history = MaskedHistory(Ledgers([str(tmp_path)]), names)
    fields = ("jobid", "user", "account", "partition", "app")
    uses = list(history.uses(PERIOD))
    scrape, _ = published(SnapshotMask(names)(snapshot))
    assert {tuple(getattr(use, field) for field in fields) for use in uses} == scrape.labels("job_info", *fields)
    for field in fields[1:]:
        for value in {getattr(use, field) for use in uses}:
            assert list(history.uses(PERIOD, {field: [value]})) == [u for u in uses if getattr(u, field) == value]
    assert not list(history.uses(PERIOD, {"account": ["def-alice"]}))
    jobs = [history.job(use.jobid, PERIOD) for use in uses]
    assert [found.stretches[0].jobid for found in jobs] == [use.jobid for use in uses]
    assert not [login for login in LOGINS if login in str(jobs).lower()]


def test_with_the_setting_no_account_or_pod_depends_on_who_is_known(key, database):
    database.clear()
    rig = Rig()
    rig.run(1, [reading(A, 1), reading(B, 1)], census(job(1, "bob", A, account="alicelab"), pod("x/carols", "bob", B)))
    _, everything = published(SnapshotMask(Pseudonyms(key, True))(rig.snapshot))
    assert "alice" not in everything and "carol" not in everything


def test_a_hung_directory_is_asked_once_and_its_late_answer_is_used(key, monkeypatch):
    answers, asked, look_up = threading.Event(), [], pwd.getpwnam
    monkeypatch.setattr(pwd, "getpwnam", lambda login: asked.append(login) or (answers.wait(60) and look_up(login)))
    monkeypatch.setattr(logins, "_PATIENCE_SECONDS", 0.01)
    rig, mask = Rig(), SnapshotMask(Pseudonyms(key))
    seen = census(job(1, "alice", A, account="def-alice"), job(2, "bob", B, account="def-carol"))
    for _ in range(3):
        rig.run(1, [reading(A, 1), reading(B, 1)], seen)
        assert "alice" not in published(mask(rig.snapshot))[1]
    assert len(until(lambda: asked)) == 1
    answers.set()
    until(lambda: "carol" not in published(mask(rig.snapshot))[1])


def test_the_setting_needs_a_key(tmp_path):
    (tmp_path / "config.yml").write_text("mask_accounts_and_pods: true")
    with pytest.raises(Problem, match="needs pseudonym_key_file"):
        config.load(str(tmp_path / "config.yml"))


@pytest.mark.parametrize("setting", ["false", "true"])
def test_the_daemon_gives_a_colleagues_job_the_same_account(setting, key, node, serve):
    for number, uid, account in ((11, ALICE, ALICE), (12, BOB, ALICE), (13, BOB, f"def-{ALICE}"), (14, BOB, "lab")):
        node.slurm_task(number, 100 + number, uid, gpus="0", env={"SLURM_JOB_ACCOUNT": account})
    daemon = serve(config=f"pseudonym_key_file: {key}\nmask_accounts_and_pods: {setting}")
    scrape = daemon.when(lambda scrape: len(scrape.holdings()) == 4)
    accounts = dict(scrape.labels("job_info", "jobid", "account"))
    assert accounts["11"] == accounts["12"] != accounts["13"]
    assert (accounts["14"] == "lab") == (setting == "false")
    assert str(ALICE) not in get(daemon.url)[1] + json.dumps([sample.labels for sample in scrape.samples])


def test_pseudonyms_are_stable_depend_on_the_key_and_leave_no_name(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0", env={"SLURM_JOB_ACCOUNT": str(ALICE)})
    names = []
    with socket.socket(type=socket.SOCK_DGRAM) as gmond:
        gmond.bind(("127.0.0.1", 0))
        gmond.settimeout(60)
        flags = ("--compat", "jobstats", "--compat", "dcgm", "--ganglia", f"127.0.0.1:{gmond.getsockname()[1]}")
        for key in ("a" * 32, "a" * 32 + "\n", "b" * 32):
            (tmp_path / "key").write_text(key)
            daemon = serve(*flags, config=f"pseudonym_key_file: {tmp_path}/key")
            scrape = daemon.when(lambda scrape: scrape.holdings())
            ((name,),) = scrape.labels("user_dormant_seconds_total", "user")
            names.append(name)
            page = get(daemon.url)[1]
            while name.encode() not in (datagram := gmond.recv(1500)):
                assert str(ALICE).encode() not in datagram
            assert name in page and str(ALICE) not in page + json.dumps([s.labels for s in scrape.samples])
            assert not scrape.select("nvidia_gpu_jobUid")
            daemon.stop()
    assert names[0] == names[1] != names[2]
