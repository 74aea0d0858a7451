"""`gpuledger bill` and a report's costs, on a ledger and on Prometheus. The books begin on 2023-11-14 at 22:15 UTC."""

import csv
import io
import json
from decimal import Decimal

import pytest
from gpuledger import api
from gpuledger.cli import printing
from gpuledger.devices.records import Activity, Card, DeviceSample, Instance, Process, Reading, Xid
from gpuledger.settings import site as site_file
from pytest import approx

from tests.support.daemon import gpuledger, refusal
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading

H = Card("GPU-H", 2, 2, "NVIDIA H100", slices=7, instances=(Instance("1", 3, "3g.40gb"), Instance("2", 2, "2g.20gb")))
HOURS, END = 4, START + 4 * 3600
SITE = """
timezone: UTC
currency: EUR
prices:
  - {model: "*a100*", per_gpu_hour: 1.10}
  - {model: "*A100*", per_gpu_hour: 0.90, from: 2023-11-15}
  - {model: "*H100*", per_gpu_hour: 2.80}
  - {profile: 2g.*, per_gpu_hour: 0.50}
  - {account: "=teach", partition: debug, per_gpu_hour: 0.00125}
"""
AMOUNTS = {
    ("physics", "A100"): "3.96",
    ("physics", "NVIDIA H100"): "4.80",
    ("<b>bio", "NVIDIA H100"): "2.00",
    ("=teach", "A100"): "0.01",
}
"""The first is 1.75 h at 1.10 and 2.25 h at 0.90, each rounded. The last is half a cent."""


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    directory = tmp_path_factory.mktemp("books")
    (directory / "site.yml").write_text(SITE)
    rig, past = Rig(directory, interval=300, node="n1"), Past(tmp_path_factory.mktemp("prom"))
    jobs = (
        job(1, "alice", A, account="physics"),
        job(2, "bob", B, account="=teach", partition="debug", account_source="environment"),
        job(3, "alice", (H.uuid, "1"), account="physics"),
        job(4, "carol", (H.uuid, "2"), account="<b>bio"),
    )
    instances = Reading(H, {"1": Activity(0.5, (Process(3),)), "2": Activity(0, ())}, {}, None)
    readings = reading(A, 1, 1), reading(B, 0), instances
    for step in range(12 * HOURS + 1):
        sample = DeviceSample(readings, xids=(Xid(A.uuid, 79), Xid(H.uuid, 13)) if step == 5 else ())
        past.scrape(rig.step(sample, census(*jobs, pids={1: jobs[0], 3: jobs[2]}), 300 if step else 0))
    with past.prometheus() as prometheus:
        yield directory, prometheus.url


def connect(books, source="state_dir", **settings):
    return api.connect(**{source: books[source == "prometheus"]}, site=books[0] / "site.yml", **settings)


def flags(books):
    return "--state-dir", books[0], "--site", books[0] / "site.yml"


@pytest.mark.parametrize("source", ["state_dir", "prometheus"])
def test_dated_prices_profiles_and_faults(books, source):
    bill = connect(books, source).bill("2023-11")
    assert {(row["account"], row["model"]): row["amount"] for row in bill["rows"]} == AMOUNTS
    assert bill["total"]["amount"] == "10.77" and bill["total"]["gpu_hours"] == approx(HOURS * (2 + 5 / 7))
    (instance,) = (line for line in bill["lines"] if line["job"] == "4")
    assert (instance["profile"], instance["gpu_hours"], instance["charged_hours"]) == (
        "2g.20gb",
        approx(8 / 7),
        approx(4),
    )
    assert {line["job"] for line in bill["lines"] if line["unconfirmed_account"]} == {"2"}

    lenient = connect(books, source, charge_faulty_gpus=False)
    (waived,) = (line for line in lenient.bill("2023-11")["lines"] if line["kind"] == "faulty_gpu")
    assert (waived["job"], waived["gpu_hours"], waived["amount"]) == ("1", approx(HOURS), "0.00")
    assert lenient.report(since=START, until=END)["total"]["cost"] == approx(6.805, abs=1e-3)


@pytest.mark.parametrize("source", ["state_dir", "prometheus"])
def test_a_report_has_the_same_prices_by_any_keys(books, source):
    def costs(by, **settings):
        report = connect(books, source, **settings).report(by, since=START, until=END)
        assert sum(row["cost"] for row in report["rows"]) == approx(report["total"]["cost"])
        return {tuple(row[key] for key in report["by"].split(",")): row["cost"] for row in report["rows"]}

    assert costs("account, Model") == approx({key: float(amount) for key, amount in AMOUNTS.items()}, abs=0.011)
    assert costs("job")["1",] == approx(3.95) and costs("month,user")["2023-11", "alice"] == approx(8.75)
    by_model = site_file.load(books[0] / "site.yml").prices[:2]
    assert costs("model", prices=by_model, price_per_gpu_hour=7) == approx({("A100",): 7.9, ("NVIDIA H100",): 20})


def test_hours_with_no_price_are_named(books):
    partly = connect(books, prices=[{"model": "A100", "per_gpu_hour": 1}])
    with pytest.raises(
        api.Problem,
        match=r"no price for 1\.71 GPU-hours on NVIDIA H100 as 3g\.40gb \(partition main, account physics\)",
    ):
        partly.bill("2023-11")
    report = partly.report("model", since=START, until=END)
    assert {row["model"]: row["cost"] for row in report["rows"]} == {"A100": approx(8), "NVIDIA H100": None}
    assert report["total"]["cost"] is None and any(
        "2.86 GPU-hours on NVIDIA H100 have no price" in n for n in report["notes"]
    )
    assert "no price" in partly.report_page("account,model", since=START, until=END)


def test_trespass_is_listed_apart_unless_the_node_has_no_scheduler(tmp_path):
    owner, intruder, visitor = job(1, "alice", A), job(2, "bob"), job("pid-9", "eve", scheduler="none", account="")
    seen = census(owner, intruder, visitor, pids={2: intruder, 9: visitor})
    Rig(tmp_path, interval=300, node="n1").run(3600, [reading(A, 0.5, 2), reading(B, 1, 9)], seen)

    def parts(**settings):
        bill = api.connect(state_dir=tmp_path, price_per_gpu_hour=2, timezone="UTC", **settings).bill("2023-11")
        return {row["account"]: row["amount"] for row in bill["rows"]}, {
            row["user"]: row["gpu_hours"] for row in bill["trespass"]
        }

    assert parts() == ({"lab": "1.00"}, {"bob": 0.5, "eve": 1})
    assert parts(unscheduled_nodes=("n*",)) == ({"lab": "1.00", "(unassigned)": "2.00"}, {"bob": 0.5})


def test_every_form_adds_up_and_keeps_text_as_text(books, page, capsys):
    def printed(*more):
        return gpuledger("bill", "--month", "Nov 2023", *flags(books), *more).stdout

    for by in ("account", "job"):
        rows = list(csv.DictReader(io.StringIO(printed("--format=csv", "--by", by))))
        assert sum(Decimal(row["amount"]) for row in rows) == Decimal("10.77") and "'=teach" in {
            r["account"] for r in rows
        }
        assert next(line for line in printed("--by", by).splitlines() if line.startswith("Total")).endswith(" 10.77")
    assert json.loads(printed("--format=json", "--account=physics"))["total"]["amount"] == "8.76"
    printing.print_result("csv", {"rows": [{"amount": "-1.10", "job": "-1+2"}]}, list)
    assert capsys.readouterr().out.splitlines()[1] == "-1.10,'-1+2"

    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(printed("--format=html"))
    assert page.locator("h1").all_inner_texts() == [
        f"GPU bill for 2023-11, a draft: {name}" for name in ("<b>bio", "=teach", "physics")
    ]
    assert page.locator("article").last.locator("tr").last.inner_text().split()[-1] == "8.76"
    assert "physics" not in page.locator("article").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.pdf().count(b"/Type /Page\n") == 3


@pytest.mark.parametrize("by", ["account", "job"])
def test_an_empty_bill_has_the_csv_header_of_a_full_one(books, tmp_path, by):
    Rig(tmp_path, interval=300, node="n1").run(3600, [reading(A, 0)], census())
    asked = "bill", "--month=2023-11", "--format=csv", "--by", by, "--site", books[0] / "site.yml"
    full, empty = (gpuledger(*asked, "--state-dir", folder).stdout.splitlines() for folder in (books[0], tmp_path))
    assert len(full) > 1 and empty == full[:1]


def test_wrong_use_is_refused_in_a_line(books):
    for more, cause in {
        ("--month=2023-11-14",): "must be a month",
        ("--month=2023-13",): "--month",
        ("--month=2070-01",): "has not begun",
        ("--month=2023-11", "--close"): "--close needs --hub",
        ("--month=2023-11", "--accept-incomplete"): "needs --close",
        ("--month=2023-11", "--account=fysics"): "has no account 'fysics'; it has <b>bio, =teach and physics",
    }.items():
        assert cause in refusal("bill", *flags(books), *more, status=1 if "has n" in cause else 2)
    assert "takes no other key" in refusal("report", *flags(books), "--by=job,model", status=2)
    assert "not 'colour'" in refusal("report", *flags(books), "--by=user,colour", status=2)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{per_gpu_hour: 1.10, from: 1 Jan 2027}", {"per_gpu_hour": "1.10", "from": "2027-01-01"}),
        (
            "{per_gpu_hour: '0.07', from: 2027-02, account: 4711}",
            {"per_gpu_hour": "0.07", "from": "2027-02-01", "account": "4711"},
        ),
        ("{per_gpu_hour: '1,10'}", "price 1: per_gpu_hour must be a number"),
        ("{per_gpu_hour: -1}", "price 1: per_gpu_hour must be a number"),
        ("{model: A100}", "price 1 lacks per_gpu_hour"),
        ("{per_gpu_hour: 1, from: yesterday}", "from must be a day"),
        ("{per_gpu_hour: 1, from: 01/02/2027}", "from must be a day"),
        ("{per_gpu_hour: 1, QoS: high}", "did you mean 'qos'"),
        ("{per_gpu_hour: 1, model: [a, b]}", "write a line for each"),
        ("1.10", "prices must be up to"),
    ],
)
def test_a_price_is_read_as_typed_or_refused(line, expected, tmp_path):
    (tmp_path / "site.yml").write_text(f"prices:\n  - {line}\n")
    if isinstance(expected, dict):
        assert site_file.load(tmp_path / "site.yml").prices[0].as_plain() == expected
    else:
        with pytest.raises(api.Problem, match=expected):
            site_file.load(tmp_path / "site.yml")


def test_a_price_that_can_never_apply_is_pointed_out(books):
    prices = [{"model": "H100"}, {"model": "A100", "from": "2023-11-15"}, {"model": "A*"}, {"profile": "2g.*"}]
    bill = connect(books, price_per_gpu_hour=1, prices=[line | {"per_gpu_hour": 2} for line in prices]).bill("2023-11")
    unmatched, hidden = bill["warnings"]
    assert "{model: H100, per_gpu_hour: 2} matches no GPU model" in unmatched and "2023-11-15" in hidden
