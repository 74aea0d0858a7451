"""What the letters say is true, and their commands show the same."""

import json
import os
import re
import shlex
import subprocess

import pytest
from gpuledger.cli.main import main
from gpuledger.devices.records import Card
from pytest import approx

from tests.digest.week import ADMINS, MONDAY, arguments, commands, prose, recipients, write_week
from tests.support.daemon import COMMAND, gpuledger
from tests.support.past import Past
from tests.support.rig import A, B, Rig, census, job, reading


def typed(line):
    """What a shell makes of the line, in another directory and time zone."""
    script = f"{shlex.join(COMMAND)} {line.removeprefix('gpuledger ')} --format json"
    environment = os.environ | {"TZ": "Asia/Tokyo"}
    return json.loads(subprocess.check_output(script, shell=True, cwd="/", env=environment))


def text_of(mailbox, recipient):
    return next(iter(mailbox.of(recipient).values()))


def test_the_commands_give_the_letters_figures(mailbox, tmp_path, monkeypatch):
    """Oslo's week ends at 22:00 UTC. Bob's job crosses both its edges, and Carol's later gets the same ID."""
    (tmp_path / "it's $here").mkdir()
    rig = Rig(tmp_path / "it's $here", interval=300, start=MONDAY - 4 * 3600)
    rig.run(172 * 3600, [reading(A, 0)], census(job(7, "bob", A)))
    rig.run(3600, [reading(A, 0)], census(job(7, "carol", A)))
    rig.store.close()
    monkeypatch.chdir(tmp_path)
    assert main(arguments(tmp_path, mailbox.address, "--state-dir", "it's $here", "--timezone", "Europe/Oslo")) == 0
    (report,) = map(typed, commands(text_of(mailbox, ADMINS)))
    assert report["period"] == "2024-03-25 00:00 CET to 2024-04-01 00:00 CEST"
    assert report["total"]["allocated_hours"] == approx(167)
    assert f"{report['period']}, jobs held 167.00 GPU-hours" in prose(mailbox, ADMINS)
    story, advice = map(typed, commands(text_of(mailbox, "bob@example.org")))
    assert (story["user"], story["dormant_hours"]) == ("bob", approx(167))
    assert "167.00 of 167.00 GPU-hours dormant" in prose(mailbox, "bob@example.org")
    assert [(subject["user"], subject["jobs"]) for subject in advice["subjects"]] == [("bob", ["7"])]


def test_two_clusters_of_one_prometheus_each_get_their_digest(mailbox, tmp_path):
    past = Past(tmp_path / "prometheus")
    rigs = {cluster: Rig(interval=300, start=MONDAY + 3600, node=f"{cluster}1") for cluster in ("north", "south")}
    for step in range(37):
        for (cluster, rig), cards in zip(rigs.items(), ([A], [A, B]), strict=True):
            readings = [reading(card, 0) for card in cards]
            past.scrape(rig.step(readings, census(job(7, "bob", *cards)), 300 * bool(step)), cluster)
    with past.prometheus(rules=False) as server:
        for cluster in (*rigs, "north"):
            flags = ("--prometheus", server.url, "--cluster", cluster)
            assert main(arguments(tmp_path, mailbox.address, *flags, digest_dormant_hours=1)) == 0
        assert recipients(mailbox) == 2 * ["bob", "admins"]
        text = mailbox.of(ADMINS)["GPU use on south in the week from 2024-03-25"]
        assert "jobs held 6.00 GPU-hours" in " ".join(text.split())
        assert typed(commands(text)[0])["total"]["allocated_hours"] == approx(6)
        main(arguments(tmp_path, mailbox.address, prometheus_url=server.url, digest_dormant_hours=1))
        text = mailbox.received[4][1].get_content()
        assert "Job 7 on north" in text and typed(commands(text)[0])["allocated_hours"] == approx(6)


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        ([0.9, None], "20.00 GPU-hours: 9.00 busy (45%), 1.00 idle (5%) and 10.00 unmeasured (50%). Of the idle hours"),
        ([0.9, None], "counts only the measured hours, was 90%."),
        ([1, 0, None], "10.00 busy (34%), 10.00 idle (33%) and 10.00 unmeasured (33%)"),
        ([None], "10.00 unmeasured (100%). Nothing is known of their efficiency"),
        ([0.9], "9.00 busy (90%) and 1.00 idle (10%)."),
    ],
)
def test_the_parts_add_up(busy, expected, mailbox, tmp_path):
    cards = [Card(f"GPU-{number}", number, number, "A100") for number in range(len(busy))]
    rig = Rig(tmp_path, interval=300, start=MONDAY)
    alice = job(1, "alice", *cards)
    readings = [reading(card, share, 100 + card.minor) for card, share in zip(cards, busy, strict=True)]
    rig.run(36000, readings, census(alice, pids=dict.fromkeys(range(100, 103), alice)))
    main(arguments(tmp_path, mailbox.address, "--state-dir", tmp_path))
    assert expected in prose(mailbox, ADMINS)


def test_a_week_without_jobs_says_how_much_of_it_was_seen(mailbox, tmp_path):
    Rig(tmp_path, interval=300, start=MONDAY).run(42 * 3600, [reading(A, 0), reading(B, 0)], census())
    assert main(arguments(tmp_path, mailbox.address, "--state-dir", tmp_path)) == 0
    assert "no job was seen to hold a GPU" in prose(mailbox, ADMINS) and "25% of it" in prose(mailbox, ADMINS)


def test_a_week_without_jobs_counts_a_silent_node(mailbox, tmp_path):
    for node, card, start in (("up", A, MONDAY), ("down", B, MONDAY - 8 * 86400)):
        (tmp_path / node).mkdir()
        Rig(tmp_path / node, interval=1800, start=start, node=node).run(7 * 86400, [reading(card, 0)], census())
    assert (
        main(arguments(tmp_path, mailbox.address, "--state-dir", tmp_path / "up", "--state-dir", tmp_path / "down"))
        == 0
    )
    assert "The 2 GPUs were observed for 50% of it. Nothing was observed on down" in prose(mailbox, ADMINS)


def test_a_cut_list_of_users_says_so_and_hides_no_failure(mailbox, tmp_path):
    users = [f"u{number:02}" for number in range(23)]
    mailbox.replies = {f"{user}@example.org": "550 No" for user in users}
    write_week(tmp_path, users, hours=1)
    main(arguments(tmp_path, mailbox.address, "--state-dir", tmp_path, digest_dormant_hours=0.5, exempt_users=["u05"]))
    text = prose(mailbox, ADMINS)
    assert "(20 of 23)" in text and "u05: 0.75 of 1.00 GPU-hours; none due (exempt" in text
    assert set(re.findall(r"refused \((u\d\d)@", text)) == set(users) - {"u05"}


def test_a_users_list_adds_up_and_names_what_it_leaves_out(mailbox, tmp_path):
    rig = Rig(tmp_path, interval=300, start=MONDAY)
    for number in range(23):
        rig.run(3600, [reading(A, 0)], census(job(number + 1, "bob", A)))
    main(arguments(tmp_path, mailbox.address, "--state-dir", tmp_path, exempt_jobs=["3"]))
    text = prose(mailbox, "bob@example.org")
    listed = [float(hours) for hours in re.findall(r": ([\d.]+)(?: of [\d.]+)? GPU-hours dormant", text)]
    assert len(listed) == 21 and f"Of those, {sum(listed):.2f} were dormant" in text
    assert "leaves out exempt jobs" in text and "Only 14% of the cluster's week was observed" in text


def test_the_command_names_the_week_for_a_reader_in_another_zone(ledger, tmp_path):
    (tmp_path / "site.yml").write_text("{}")
    flags = ("--dry-run", "--state-dir", ledger, "--site", tmp_path / "site.yml", "--until", "2024-04-03")
    printed = gpuledger("digest", *flags, env=os.environ | {"TZ": "Pacific/Auckland"}).stdout
    assert typed(commands(printed)[0])["period"] == "2024-03-24 20:00 JST to 2024-03-31 20:00 JST"
