"""The recording rules, evaluated by a real Prometheus over what the real ledger published."""

import math
import shutil
import subprocess

import yaml
from gpuledger.assets import recording
from pytest import approx, mark

from scripts import tools
from tests.support import uio
from tests.support.churn import Churn
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading


def totals(server, past, rule, by, matchers=""):
    return server.query(f"sum by ({by}) (sum_over_time({rule}{{{matchers}}}[30d]))", *by.split(", "), time=past.end)


def test_each_user_of_a_real_trace_gets_their_hours_at_every_resolution(data, tmp_path):
    past, rig = Past(tmp_path), Rig(interval=uio.STEP, start=uio.START)
    for snapshot in uio.replay(rig, data):
        past.scrape(snapshot)
    with past.prometheus() as server:
        for grain in ("1m", "1h", "1d"):
            seconds = totals(server, past, f"user:gpuledger_gpu_seconds:step{grain}", "user")
            assert {user: round(total / 3600, 2) for user, total in seconds.items()} == uio.USER_HOURS
            states = totals(server, past, f"cluster:gpuledger_gpu_seconds:step{grain}", "state")
            assert sum(states.values()) == approx(4 * (rig.now.wall - uio.START))
            assert states["busy"] + states["idle"] == approx(sum(seconds.values()))


def test_short_jobs_with_a_restart_a_wiped_store_and_a_scrape_outage(tmp_path):
    state = tmp_path / "state"
    state.mkdir()
    past, rig, churn = Past(tmp_path / "prom"), Rig(state, interval=10), Churn(seed=1)
    past.scrape(churn.start(rig))
    for step in range(1, 2161):
        snapshot = churn.step(rig)
        if step % 3 == 0 and not 1500 < step <= 1560:
            past.scrape(snapshot)
        if step == 500:
            rig.restart()
            rig.step(list(snapshot.readings.values()), None, seconds=0)
        if step == 1000:
            for snapshot in [*churn.drain(rig)][-1:]:
                past.scrape(snapshot)
            rig.store.close()
            shutil.rmtree(state)
            state.mkdir()
            rig.reboot(120)
            past.scrape(churn.start(rig))
    with past.prometheus() as server:
        seconds = "user:gpuledger_gpu_seconds:step1m"
        assert totals(server, past, seconds, "user") == approx(churn.held, rel=1e-3)
        assert totals(server, past, seconds, "user", 'state="busy"') == approx(churn.busy, rel=1e-3)
        held = sum(churn.held.values())
        for level, name in (("account", "lab"), ("partition", "main"), ("model", "A100")):
            assert totals(server, past, f"{level}:gpuledger_gpu_seconds:step1d", level) == {name: approx(held)}
            assert totals(server, past, f"{level}:gpuledger_energy_joules:step1h", level) == {name: approx(200 * held)}


def test_nodes_shared_gpus_and_clusters_that_reuse_a_job_id(tmp_path):
    """Case 31."""
    past, alice, bob = Past(tmp_path), job(11, "alice", A), job(22, "bob", A)
    nodes = [
        ("one", Rig(interval=30, node="n1"), census(alice)),
        ("one", Rig(interval=30, node="n2"), census(alice, bob)),
        ("two", Rig(interval=30, node="n1"), census(job(11, "bob", A))),
        ("", Rig(interval=30, node="lab"), census(job(11, "carol", A))),
    ]
    for _ in range(61):
        for cluster, rig, seen in nodes:
            past.scrape(rig.step([reading(A, 0), reading(B, None)], seen), cluster)
    with past.prometheus() as server:
        gpus = {("one", "alice"): 1.5, ("one", "bob"): 0.5, ("two", "bob"): 1, ("", "carol"): 1}
        for name, seconds in (("gpu", 1800), ("dormant", 900)):
            found = totals(server, past, f"user:gpuledger_{name}_seconds:step1m", "cluster, user")
            assert found == approx({key: seconds * share for key, share in gpus.items()})
        recorded = server.api("query", query='{__name__=~".+:.+"}[30d]', time=past.end)["result"]
        labels = {name for row in recorded for name in row["metric"]}
        assert labels == {"__name__", "cluster", "instance", "job", "user", "state", *recording.GROUPINGS}
        assert all(math.isfinite(float(value)) for row in recorded for _, value in row["values"])


def test_a_new_prometheus_does_not_book_the_past_and_a_long_gap_is_left_out(tmp_path):
    past, rig = Past(tmp_path), Rig(interval=60)
    for minute in range(361):
        snapshot = rig.step([reading(A, 1)], census(job(11, "alice", A)))
        if 120 <= minute <= 180 or minute >= 300:
            past.scrape(snapshot)
    with past.prometheus(rules_from=START) as server:
        assert totals(server, past, "user:gpuledger_gpu_seconds:step1m", "user") == {"alice": 2 * 3600}


@mark.parametrize("shards", [1, 8])
def test_promtool_takes_the_parts_of_a_rule_for_no_copies(shards, tmp_path):
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": recording.groups(shards)}))
    subprocess.run([tools.find("promtool"), "check", "rules", "--lint-fatal", tmp_path / "rules.yml"], check=True)


def test_shards_count_each_user_and_gpu_once(tmp_path):
    past, users = Past(tmp_path), ("alice", "bob", "carol", "1001", "1002", "ADMIN", "zo\u00eb", "host$")
    cards = [A._replace(uuid=f"GPU-{gpu}", gpu=gpu, minor=gpu) for gpu in range(4, 12)]
    rig, jobs = Rig(interval=30), [job(card.gpu, user, card) for user, card in zip(users, cards, strict=True)]
    for _ in range(61):
        past.scrape(rig.step([reading(card, 1) for card in cards], census(*jobs)))
    with past.prometheus(shards=3) as server:
        for grain in ("1m", "1d"):
            by_user = totals(server, past, f"user:gpuledger_gpu_seconds:step{grain}", "user")
            assert by_user == approx(dict.fromkeys(users, 1800))
            by_shard = totals(server, past, f"cluster:gpuledger_gpu_seconds:step{grain}", "shard")
            assert by_shard == approx({"": 3 * 1800, "1": 3 * 1800, "2": 2 * 1800})
        assert totals(server, past, "model:gpuledger_gpu_seconds:step1d", "model") == approx({"A100": 8 * 1800})
