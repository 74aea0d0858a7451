"""`report --reconcile`, and the jobs that Slurm names in more than one way."""

import pytest
from gpuledger import api
from gpuledger.definitions.exempt import is_exempt
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings

from tests.support.daemon import gpuledger, refusal
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading

MONDAY = 1_711_324_800
PERIOD = {"since": "2024-03-24", "until": "2024-03-27"}
HEADER = "JobID|JobIDRaw|User|Account|Partition|State|Start|End|AllocTRES|NodeList"


def row(jobid, user, start, end, raw=None):
    times = "|".join(f"2024-03-25T{hour:02}:00:00" for hour in (start, end))
    return f"{jobid}|{raw or jobid}|{user}|lab|main|COMPLETED|{times}|gres/gpu=1|node"


ROWS = {
    "first": row(11, "alice", 0, 2),
    "middle": row(22, "bob", 2, 4),
    "leader": row("700+0", "alice", 4, 6, raw=700),
    "part": row("700+1", "alice", 4, 6, raw=701),
    "same ID": row(11, "carol", 7, 8),
}


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    directory = tmp_path_factory.mktemp("books")
    rig, cards = Rig(directory, interval=300, start=MONDAY), [reading(A, 0.5), reading(B, 0.5)]
    parts = job(700, "alice", A, array_id="700+0"), job(701, "alice", B, array_id="700+1")
    for hours, jobs in (
        (2, [job(11, "alice", A)]),
        (2, [job(22, "bob", A)]),
        (2, parts),
        (1, []),
        (1, [job(11, "carol", A)]),
    ):
        rig.step(cards, census(*jobs), 0.001)
        rig.run(hours * 3600, cards, census(*jobs))
    rig.step(cards, census(), 0.001)
    rig.store.close()
    return directory


@pytest.fixture
def sacct(tmp_path):
    def write(changes=None, header=HEADER):
        (tmp_path / "sacct").write_text("\n".join((header, *filter(None, (ROWS | (changes or {})).values()))))
        return tmp_path / "sacct"

    return write


def differences(books, file, timezone="UTC", **filters):
    connection = api.connect(state_dir=books, timezone=timezone, site=SiteSettings())
    rows = connection.reconcile(file, **PERIOD, **filters)["rows"]
    return [(row["job"], row["user"], row["explanation"]) for row in rows if row["explanation"] != "agree"]


def flags(books, file):
    period = ("--since", PERIOD["since"], "--until", PERIOD["until"], "--timezone", "UTC")
    return "report", "--state-dir", books, *period, "--reconcile", file


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bob", "eve", "its user is bob in the books, and eve in sacct"),
        ("lab", "art", "its account is lab in the books, and art in sacct"),
        ("main", "debug", "its partition is main in the books, and debug in sacct"),
        ("gres/gpu=1", "cpu=1", "sacct lists it with no GPU"),
        ("gres/gpu=1", "gres/mps=50", "as gres/mps"),
        ("25T04", "24T04", "set aside, as one of those that ended before they started"),
        ("2024-03-25T02:00:00|2024-03-25T04:00:00", "Unknown|Unknown", "sacct has it as not started"),
        ("T02", "T03", "before sacct's start"),
        (ROWS["middle"], "", "which does cover that time"),
    ],
)
def test_the_true_cause_is_named(books, sacct, old, new, cause):
    ((name, _, explanation),) = differences(books, sacct({"middle": ROWS["middle"].replace(old, new)}))
    assert name == "22" and cause in explanation


def test_only_a_file_that_ends_too_early_is_blamed_on_its_period(books, sacct):
    ((name, user, explanation),) = differences(books, sacct({"same ID": ""}))
    assert (name, user) == ("11", "carol") and "widen its -S and -E" in explanation
    assert all("use sacct -a" in cause for *_, cause in differences(books, sacct({"middle": "", "same ID": ""})))


def test_two_jobs_with_one_id_do_not_make_up_for_each_other(books, sacct):
    found = differences(books, sacct({"first": row(11, "alice", 0, 1), "same ID": row(11, "carol", 7, 9)}))
    assert sorted(each[:2] for each in found) == [("11", "alice"), ("11", "carol")]


def test_a_filter_keeps_a_job_whose_payer_is_in_dispute(books, sacct):
    file = sacct({"middle": ROWS["middle"].replace("bob", "eve")})
    assert [len(differences(books, file, user=user)) for user in ("bob", "eve", "alice")] == [1, 1, 0]
    with pytest.raises(api.Problem, match="the user 'alise'"):
        differences(books, file, user=["bob", "alise"])


def test_a_file_from_another_zone_is_noticed(books, sacct):
    done = gpuledger(*flags(books, sacct()), "--timezone", "Asia/Kolkata")
    assert "times are 5 h 30 min earlier than the books': give --timezone" in done.stdout


def test_the_flag_makes_a_difference_fail(books, sacct):
    short = row(33, "bob", 3, 3).replace(":00|gres", ":04|gres")
    done = gpuledger(*flags(books, sacct({"short": short})), "--fail-on-difference")
    assert (done.returncode, done.stderr) == (0, "") and "5 of 6 jobs agree" in done.stdout
    wrong = flags(books, sacct({"middle": ROWS["middle"].replace("bob", "e\x1b[2Jve")}))
    assert gpuledger(*wrong).returncode == 0
    done = gpuledger(*wrong, "--fail-on-difference", "--format", "csv")
    assert done.returncode == 1 and "differ on 1 of 5 jobs" in done.stderr and "e?[2Jve" in done.stdout


def test_what_could_not_be_checked_is_said(books, sacct):
    done = gpuledger(*flags(books, sacct(header=HEADER.replace("Account", "QOS").replace("JobIDRaw", "DBIndex"))))
    assert "5 of 5 jobs agree" in done.stdout and "Not checked, for lack of its column: account." in done.stdout


@pytest.mark.parametrize("more", [("--by", "account"), ("--price-per-gpu-hour", 0), ("--compare",)])
def test_no_flag_is_ignored(books, sacct, more):
    assert more[0] in refusal(*flags(books, sacct()), *more, status=2)


def test_a_heterogeneous_job_is_found_whole_or_by_its_part(tmp_path):
    past, rig, cards = Past(tmp_path / "prom"), Rig(tmp_path, interval=60), [reading(A, 0.5), reading(B, 0.5)]
    parts = census(job(700, "alice", A, array_id="700+0"), job(701, "alice", B, array_id="700+1"))
    for minute in range(20):
        past.scrape(rig.step(cards, parts, 60 * bool(minute)))
    period = {"since": START - 60, "until": rig.now.wall}
    with past.prometheus(rules=False) as server:
        for source in ({"state_dir": tmp_path}, {"prometheus": server.url}):
            books = api.connect(site=SiteSettings(), **source)
            assert [each["job"] for each in books.job(700, **period)["jobs"]] == ["700+0", "700+1"]
            assert {books.job(typed, **period)["job"] for typed in ("700+1", "701", "700+1.0")} == {"700+1"}
            uses = books.history.uses(Period(*period.values()))
            assert [is_exempt(use, SiteSettings(exempt_jobs=("700",))) for use in uses] == [True, True]
