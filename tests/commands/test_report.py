import csv
import io

import pytest
from pytest import approx

from tests.support import mail, uio
from tests.support.daemon import answer, gpuledger, refusal
from tests.support.rig import A, B, Rig, census, job, reading

MONDAY = 1_711_324_800
"""2024-03-25, UTC."""
HOSTILE = "=1+1<script>alert(1)</script>[bold]\x1b[2J"
WEEKS = ("--since", "2024-03-25", "--until", "2024-04-08", "--timezone", "UTC")


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    """Two weeks. Alice's job is half busy, and from April fully. Bob's does nothing for the first 10 hours."""
    directory = tmp_path_factory.mktemp("books")
    rig = Rig(directory, interval=300, start=MONDAY)
    alice, bob = job(11, "alice", A, app="train.py"), job(22, "bob", B, app=HOSTILE, account="other")
    for step in range(14 * 288 + 1):
        seen = census(alice, *[bob] * (step <= 120))
        rig.step(
            [reading(A, 0.5 if step <= 7 * 288 else 1, watts=200), reading(B, 0, watts=50)], seen, 300 * bool(step)
        )
    rig.store.close()
    return "--state-dir", directory


def test_groupings_rates_and_capacity(books):
    rates = ("--price-per-gpu-hour", 2, "--price-per-kwh", 0.5, "--co2-kg-per-kwh", 0.1)
    report = answer("report", *books, *WEEKS, *rates)
    bob, alice = report["rows"]
    expected = {"user": "bob", "gpus_allocated": 1, "gpus_used": 0, "allocated_hours": 10, "dormant_hours": 9.75}
    expected |= {"energy_kwh": 0.5, "cost": 20, "energy_cost": 0.25, "co2_kg": 0.05}
    assert {key: bob[key] for key in expected} == approx(expected)
    assert (alice["busy_hours"], alice["idle_cost"], report["timezone"]) == (approx(252), approx(168), "UTC")
    capacity = [report["capacity"][f"{name}_hours"] for name in ("installed", "allocated", "busy", "unknown")]
    assert capacity == approx([672, 346, 252, 0])
    for by, rows in {
        "account": {"other": 10, "lab": 336},
        "partition": {"main": 346},
        "model": {"A100": 346},
        "month": {"2024-03": 178, "2024-04": 168},
        "job": {"22": 10, "11": 336},
    }.items():
        assert {
            row[by]: row["allocated_hours"] for row in answer("report", "--by", by, *books, *WEEKS)["rows"]
        } == approx(rows)
    assert answer("report", *books, *WEEKS, "--since", "2024-03-11")["capacity"]["observed_share"] == approx(0.5)


def test_comparisons(books):
    for flags in (("--split", "2024-04"), ("--since", "2024-04", "--compare")):
        rows = {row["user"]: row for row in answer("report", *books, *WEEKS, *flags)["rows"]}
        assert (rows["alice"]["previous_efficiency"], rows["alice"]["efficiency"]) == approx((0.5, 1))
        assert (rows["bob"]["previous_dormant_hours"], rows["bob"]["dormant_hours"]) == approx((9.75, 0))
    assert "--since must come first" in refusal("report", *books, "--since", "2024-04", "--until", "2024-04", status=2)


def test_days_before_the_books_began_do_not_dilute_a_comparison(books):
    for since in ("2024-03-25", "2024-03-04"):
        report = answer("report", *books, *WEEKS, "--since", since, "--split", "2024-04")
        assert report["total"]["previous_dormant_hours_per_day"] == approx(9.75 / 7)
    assert "Only 25% of the earlier period" in report["notes"][0]


def test_a_mistyped_filter_or_flag_gets_a_hint(books):
    assert "did you mean 'alice'" in refusal("report", *books, *WEEKS, "--user", "alise")
    assert "did you mean 'A100'" in refusal("report", *books, *WEEKS, "--model", "a10")
    assert "gpuledger report --help" in refusal("report", "--sinse", "7d", status=2)
    assert "minutes or months" in refusal("report", *books, "--since", "1M", status=2)


def test_users_text_stays_text(books, page, tmp_path):
    def printed(kind):
        return gpuledger("report", "--by", "app", *books, *WEEKS, "--format", kind).stdout

    assert "[bold]?[2J" in printed("table")
    assert next(csv.DictReader(io.StringIO(printed("csv"))))["app"] == f"'{HOSTILE}"
    page.set_content(printed("html"))
    assert page.locator("script").count() == 0 and "<script>alert(1)" in page.inner_text("body")
    (tmp_path / "key").write_text("k" * 32)
    assert "alice" not in gpuledger("report", *books, *WEEKS, "--pseudonyms", tmp_path / "key").stdout


def test_the_page_reproduces_a_real_traces_figures(data, page, tmp_path):
    rig = Rig(tmp_path, interval=uio.STEP, start=uio.START)
    list(uio.replay(rig, data))
    flags = ("--state-dir", tmp_path, "--since", uio.START, "--until", round(rig.now.wall))
    requests = []
    page.on("request", requests.append)
    page.set_content(gpuledger("report", *flags, "--format", "html").stdout)
    text = page.inner_text("body")
    for figure in ("292.92", "500.00", "35 jobs of 3 users", *map(str, uio.USER_HOURS.values())):
        assert figure in text
    assert page.locator(".chart > svg").count() == 3 and not requests
    assert page.pdf().startswith(b"%PDF")
    story = answer("job", 2447150, *flags)
    assert (story["idle_hours"], story["findings"][0]["kind"]) == (approx(20.67, abs=0.005), "never_used")


def test_reconcile_explains_each_difference(books, tmp_path):
    def explanations(*lines):
        (tmp_path / "sacct").write_text("\n".join(("JobID|User|Start|End|AllocTRES|NodeList", *lines)))
        rows = answer("report", *books, *WEEKS, "--reconcile", tmp_path / "sacct")["rows"]
        return {row["job"]: row["explanation"] for row in rows}

    bob = "22|bob|2024-03-25T00:00:00|2024-03-25T10:00:02|gres/gpu=1|node"
    found = explanations(bob, bob.replace("22|", "22.0|"), bob.replace("22|", "33|").replace("node", "n9"))
    assert found["22"] == "agree" and "not in sacct" in found["11"] and "not running on n9" in found["33"]
    assert explanations("11|alice|2024-01-01T00:00:00|Unknown|gres/gpu=1|node")["11"] == "agree"
    assert "only 1 of its 2 GPUs" in explanations(bob.replace("gpu=1", "gpu=2"))["22"]
    assert "last seen 1 h 00 min before its end" in explanations(bob.replace("T10", "T11"))["22"]
    assert "after sacct's end" in explanations(bob.replace("25T00:00", "24T23:55").replace("T10", "T09"))["22"]


def test_the_digest_mails_each_their_own_jobs_once(books, tmp_path):
    with mail.smtp_server() as mailbox:
        (tmp_path / "site.yml").write_text(
            f"smtp_server: {mailbox.address}\nadmin_addresses: admins@example.org\ndigest_dormant_hours: 5\n"
            "addresses: {'*': '{login}@example.org'}"
        )
        command = ("digest", *books, "--site", tmp_path / "site.yml", "--sent-file", tmp_path / "sent")
        command += ("--until", "2024-04-03", "--timezone", "UTC")
        assert "To: bob@example.org" in gpuledger(*command, "--dry-run").stdout and not mailbox.received
        mailbox.refused = {"bob@example.org"}
        failed = gpuledger(*command)
        assert failed.returncode == 1 and "cannot mail bob@example.org" in failed.stderr
        mailbox.refused = set()
        assert [gpuledger(*command).returncode for _ in range(2)] == [0, 0]
    assert [to for to, _ in mailbox.received] == ["admins@example.org", "bob@example.org"]
    ((subject, text),) = mailbox.of("bob@example.org").items()
    assert "9.75 GPU-hours" in subject and "Job 22" in text and "alice" not in text and "Job 11" not in text
    assert "bob: 9.75 of 10.00" in mailbox.of("admins@example.org")["GPU use in the week from 2024-03-25"]
