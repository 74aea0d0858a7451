"""A user whose jobs were stuck ranks among the worst, wherever waste is shown."""

import csv
import html
import io
import re
from types import SimpleNamespace

import pytest
from gpuledger import api
from gpuledger.cli.main import main
from gpuledger.devices.records import Activity, Card, Process, Reading
from gpuledger.documents import digest
from gpuledger.history import exporter
from gpuledger.inputs.times import Clock, Period
from gpuledger.outputs import status_page
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.support.rig import START, Rig, census, job

HOURS = 10
PERIOD = {"since": f"@{START}", "until": f"@{START + 3600 * HOURS}"}
FLAGS = [f"--{name}={value}" for name, value in PERIOD.items()]
SPINS, WORKS, RESTS = (1, 80, 0), (0.9, 300, 0.4), (0, 60, 0)
USERS = {"hung": [SPINS], "half": [SPINS, RESTS], "good": [WORKS], "late": [None]}
"""By user, what each GPU does. The last one works for half the time."""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("stuck"), interval=60)
    gpus = [(user, signs) for user, own in USERS.items() for signs in own]
    cards = [Card(f"GPU-{number}", number, number, "A100", power_limit_watts=400) for number in range(len(gpus))]
    jobs = {
        user: job(number, user, *(card for card, (owner, _) in zip(cards, gpus, strict=True) if owner == user))
        for number, user in enumerate(USERS, 1)
    }
    seen = census(*jobs.values(), pids={number + 1: jobs[user] for number, (user, _) in enumerate(gpus)})
    for phase in (WORKS, RESTS):
        readings = [
            Reading(card, {"": Activity(busy, (Process(card.gpu + 1),), None, memory)}, {}, watts)
            for card, (busy, watts, memory) in zip(cards, (signs or phase for _, signs in gpus), strict=True)
        ]
        rig.run(1800 * HOURS, readings, seen)
    return rig


@pytest.fixture
def books(rig):
    return api.connect(state_dir=rig.directory)


def printed(capsys, rig, *arguments):
    assert main([*arguments, *FLAGS, "--state-dir", str(rig.directory)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("by", ["user", "job"])
def test_the_ranking_and_the_figures(books, by):
    rows = {row["user"]: row for row in books.report(by, **PERIOD)["rows"]}
    assert list(rows) == ["half", "hung", "late", "good"]
    assert [row["wasted_hours"] for row in rows.values()] == approx([19.25, 9.5, 4.75, 0], abs=0.02)
    hung = [rows["hung"][key] for key in ("allocated_hours", "busy_hours", "stuck_hours", "efficiency")]
    assert hung == approx([10, 10, 9.5, 0.05])


def test_a_limit_keeps_the_stuck_job(books):
    assert [row["user"] for row in books.report("job", limit=2, **PERIOD)["rows"]] == ["half", "hung"]


def test_the_table_and_the_csv(rig, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    table = printed(capsys, rig, "report")
    assert re.search(r"Dormant +Stuck +Efficiency", table) and re.search(r"hung .* 0\.00 +9\.50 +5%", table)
    assert "19.00 of the busy GPU-hours were probably stuck" in table
    rows = list(csv.DictReader(io.StringIO(printed(capsys, rig, "report", "--format", "csv"))))
    assert (rows[1]["user"], float(rows[1]["stuck_hours"])) == ("hung", approx(9.5))


def test_a_report_with_no_stuck_time_does_not_speak_of_it(rig, capsys):
    assert "stuck" not in printed(capsys, rig, "report", "--user", "late").lower()


def test_the_page(books):
    page = books.report_page(split=f"@{START + 1800 * HOURS}", **PERIOD)
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
    assert "19.75 GPU-hours, 79% of those held, were wasted. 9.75 lay dormant" in text
    assert "10.00 were probably stuck" in text and "The jobs of half and hung account for 76% of it" in text
    assert text.count("were probably stuck") == 1
    assert "Wasted GPU-hours a day went from 66.00 to 94.80" in text and "Users, the most wasteful first" in text
    bar = re.search(r"<span>half</span>(.*?)</div>", page, re.DOTALL)[1]
    assert list(map(float, re.findall(r"width:([\d.]+)%", bar))) == approx([50, 50])


def test_the_digest(books):
    site = SiteSettings(addresses={"*": "{login}@example.org"}, admin_addresses=("admins@a",), digest_dormant_hours=5)
    week = Period(START, START + 7 * 86400)
    messages = digest.messages(books.history, site, Clock.in_zone("UTC"), week)
    letters = {message.address.partition("@")[0]: message for message in messages}
    assert list(letters) == ["hung", "half", "admins"]
    hung, half, admins = (" ".join(letter.text.split()) for letter in letters.values())
    assert letters["hung"].subject.startswith("Your jobs were probably stuck for 9.50 GPU-hours")
    assert "9.50 of 10.00 GPU-hours stuck" in hung and "dormant" not in hung and "other jobs" not in hung
    assert "9.75 of 20.00 GPU-hours dormant and 9.50 stuck" in half
    assert "Of the busy hours, 19.00 were probably stuck. Efficiency, which does not count" in admins
    assert "hung: 9.50 of 10.00 GPU-hours (9.50 stuck); to be sent" in admins


def test_job_top_and_the_status_page_have_the_same_efficiency(rig, books):
    assert books.job(1, **PERIOD)["efficiency"] == approx(0.05)
    rig.scrape()
    reply = SimpleNamespace(text=rig.site.answer("/metrics").body.decode())
    seats = exporter.seats(SimpleNamespace(name="http://node", get=lambda _: reply))
    assert [seat.efficiency for seat in seats if seat.user == "hung"] == approx([0.05])
    page = status_page.render(rig.snapshot)
    assert "lifetime efficiency 5%" in page and page.count("probably stuck for 10 h 00 min") == 2


def test_whatif_ends_a_stuck_job_as_it_does_an_idle_one(books):
    """Nine hours on each of three GPUs, and four on that of the job which worked first."""
    result = books.whatif(5, end_idle_after="1h", **PERIOD)
    assert result["gpu_hours_saved"] == approx(31, abs=0.1)
    assert any("2 of the jobs had stuck time" in note for note in result["notes"])


def test_whatif_counts_only_the_stuck_jobs_of_the_chosen_model(tmp_path):
    rig, work = Rig(tmp_path, interval=60), {"A100": SPINS, "H100": WORKS}
    cards = [Card(f"GPU-{number}", number, number, model, power_limit_watts=400) for number, model in enumerate(work)]
    jobs = {card.gpu + 1: job(card.gpu + 1, "alice", card) for card in cards}
    readings = [
        Reading(card, {"": Activity(busy, (Process(card.gpu + 1),), None, memory)}, {}, watts)
        for card, (busy, watts, memory) in zip(cards, work.values(), strict=True)
    ]
    rig.run(7200, readings, census(*jobs.values(), pids=jobs))
    notes = {model: api.connect(state_dir=tmp_path).whatif(1, model=[model], **PERIOD)["notes"] for model in work}
    assert [model for model, own in notes.items() if "had stuck time" in str(own)] == ["A100"]
