"""Prometheus and ledger.db, over the same past."""

import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pytest import approx

from tests.support.churn import Churn
from tests.support.daemon import answer, gpuledger, refusal
from tests.support.node import ALICE
from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading
from tests.support.waiting import free_port

FIGURES = ("allocated_hours", "busy_hours", "idle_hours", "dormant_hours", "energy_kwh")


def period(since, until):
    return "--since", f"@{START + since}", "--until", f"@{START + until}"


def by_user(*arguments, figures=FIGURES):
    return {(row["user"], name): row[name] for row in answer("report", *arguments)["rows"] for name in figures}


def test_both_give_the_true_totals_through_an_outage_a_wipe_and_cut_jobs(tmp_path):
    past, ledgers = Past(tmp_path / "prom"), tmp_path / "ledgers"
    truth, cut = {}, {}
    for seed, name in enumerate(("n1", "n2"), 1):
        (ledgers / name).mkdir(parents=True)
        rig, churn = Rig(ledgers / name, interval=30, node=name), Churn(seed, users=4)
        past.scrape(churn.start(rig))
        for step in range(1, 3601):
            snapshot = churn.step(rig)
            if not (name == "n1" and 1000 < step <= 1080):
                past.scrape(snapshot)
            if name == "n2" and step == 2000:
                for snapshot in churn.drain(rig):
                    past.scrape(snapshot)
                rig.store.close()
                shutil.move(ledgers / name, ledgers / "before-the-wipe")
                (ledgers / name).mkdir()
                rig.reboot(120)
                past.scrape(churn.start(rig))
        for user, seconds in churn.held.items():
            truth[user, "allocated_hours"] = truth.get((user, "allocated_hours"), 0) + seconds / 3600
    with past.prometheus(rules=False) as server:
        sources = ("--prometheus", server.url), ("--state-dir", ledgers)
        for source in sources:
            assert by_user(*source, *period(-3600, 200_000), figures=FIGURES[:1]) == approx(truth, rel=1e-4)
            cut[source] = by_user(*source, *period(7215, 100_111))
        assert cut[sources[0]] == approx(cut[sources[1]], rel=1e-3)
        reports = [answer("report", *source, *period(7215, 100_111)) for source in sources]
    assert reports[0]["capacity"] == approx(reports[1]["capacity"], rel=1e-3)
    assert "came and went between scrapes" in reports[0]["notes"][0] and len(reports[0]["notes"]) == 1


def test_a_long_gap_is_told_and_a_job_on_two_nodes_is_one_job_split_at_the_edge(tmp_path):
    past, name = Past(tmp_path / "prom"), '7"} or x{a="\\'
    for node in ("n1", "n2"):
        (tmp_path / node).mkdir()
        rig = Rig(tmp_path / node, interval=60, node=node)
        card = A._replace(uuid=f"GPU-{node}")
        for minute in range(361):
            snapshot = rig.step([reading(card, 0.5)], census(job(name, "alice", card)), 60 if minute else 0)
            if node == "n1" or not 100 < minute < 200:
                past.scrape(snapshot)
    with past.prometheus(rules=False) as server:
        for source in (("--prometheus", server.url), ("--state-dir", tmp_path / "n1", "--state-dir", tmp_path / "n2")):
            report = answer("report", "--by", "job", *source, *period(1830, 5 * 3600 + 1830))
            (row,) = report["rows"]
            assert (row["job"], row["gpus_allocated"], row["allocated_hours"]) == (name, 2, approx(10))
            assert any("gap of about 1 h" in note and "n2" in note for note in report["notes"]) == (len(source) == 2)
            story = answer("job", name, *source, *period(-60, 6 * 3600))
            assert [(row["gpu"], row["busy_hours"]) for row in story["rows"]] == [
                ("n1 GPU 0", approx(3)),
                ("n2 GPU 0", approx(3)),
            ]
            assert "has no job '8'" in refusal("job", "8", *source, *period(0, 3600))
            assert "no record of any GPU" in refusal("report", *source, "--since", "2d")
            assert "no job with user 'bob'" in refusal("report", *source, *period(0, 3600), "--user", "bob")
    shutil.copytree(tmp_path / "n1", tmp_path / "copy")
    assert "copies of one ledger" in refusal("report", "--state-dir", tmp_path)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (
            200,
            {"status": "success", "warnings": ["a store is down"], "data": {"result": []}},
            "partial.*a store is down",
        ),
        (200, {"status": "success", "isPartial": True, "data": {"result": []}}, "partial"),
        (422, {"status": "error", "error": "too many samples"}, "too many samples"),
        (401, {}, "credentials"),
        (200, "<html>", "does not answer as Prometheus"),
    ],
)
def test_a_bad_reply_is_named_and_credentials_are_sent_but_never_shown(status, body, cause, tmp_path):
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    (tmp_path / "token").write_text("hunter2\n")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        message = refusal("report", "--prometheus", url, "--prometheus.token-file", tmp_path / "token")
        server.shutdown()
    assert all(part in message for part in cause.split(".*")) and heard == ["Bearer hunter2"]


def test_an_unreachable_server_and_a_missing_ledger_are_named(tmp_path):
    message = refusal("report", "--prometheus", f"http://me:hunter2@127.0.0.1:{free_port()}")
    assert "Connection refused" in message and "hunter2" not in message
    assert "no ledger.db" in refusal("report", "--state-dir", tmp_path)
    (tmp_path / "ledger.db").write_text("not a database")
    assert "cannot read" in refusal("report", "--state-dir", tmp_path)


def test_a_running_daemon_is_read_up_to_its_last_interval_and_top_agrees(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0,1")
    driver.cards[0].start(100)
    driver.cards[0].load(80)
    daemon = serve()
    booked, state = daemon.watch(2).after.total("job_gpu_seconds_total"), ("--state-dir", tmp_path / "state")
    assert answer("report", *state)["total"]["allocated_hours"] * 3600 >= booked - 1e-6
    assert answer("job", 11, *state)["running"]
    for source in (state, ("--exporter", daemon.url)):
        top = answer("top", *source)
        assert [(row["gpu"], row["job"], row["state"]) for row in top["rows"]] == [(0, "11", "busy"), (1, "11", "idle")]
        assert top["users"] == [{"user": str(ALICE), "jobs": 1, "gpus": 2, "idle_gpus": 1, "stuck_gpus": 0}]
    assert "train.py" in gpuledger("top", *state).stdout
    assert daemon.scrape().value("collector_success", collector="store") == 1
    daemon.stop()
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "state").iterdir()}
    assert answer("report", *state, "--until", time.strftime("%Y-%m-%d 23:59:59"))["rows"]
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "state").iterdir()} == files
