import re
import time
from datetime import datetime, timezone

import pytest
from gpuledger import api

from scripts.servers import REPOSITORY
from tests.support.daemon import answer, gpuledger
from tests.support.rig import A, B, Rig, census, job, reading


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    directory = tmp_path_factory.mktemp("api")
    rig = Rig(directory, interval=60, start=round(time.time()) - 5460)
    rig.run(3600, [reading(A, 1), reading(B, 0)], census(job(11, "alice", A, B)))
    rig.run(1800, [reading(A, 0.5), reading(B, 0)], census(job(12, "bob", A)))
    rig.run(60, [reading(A, 0), reading(B, 0)], census())
    rig.store.close()
    return directory


def test_each_call_returns_what_its_command_prints(ledger):
    end = datetime.now(timezone.utc).replace(microsecond=0)
    books, period = api.connect(state_dir=ledger), {"since": end.timestamp() - 2 * 86400, "until": end}
    flags = "--state-dir", ledger, "--since", f"@{period['since']}", "--until", end.isoformat()
    assert books.report("job", user=["bob"], **period) == answer("report", "--by", "job", "--user", "bob", *flags)
    assert books.job(11, **period) == answer("job", 11, *flags)
    assert books.advise(11, **period) == answer("advise", 11, *flags)
    assert books.ranks(11, **period) == answer("ranks", "--job", 11, *flags)
    assert books.whatif([2, 4], **period) == answer("whatif", "--gpus", "2,4", *flags)
    assert books.top()["rows"] == answer("top", "--state-dir", ledger)["rows"]
    assert books.report_page(**period).strip() == gpuledger("report", "--format", "html", *flags).stdout.strip()
    assert api.connect(state_dir=ledger, price_per_gpu_hour=2).report(**period)["total"]["cost"] == pytest.approx(5)


def test_the_manuals_example(ledger, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/api.md").read_text(), re.S)
    exec(example.replace("/var/lib/gpuledger", str(ledger)))
    assert capsys.readouterr().out.startswith("11 0.8 ['partly_used'")


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"by": "colour"}, api.UsageError, "must be one of"),
        ({"users": "bob"}, api.UsageError, "no filter 'users'"),
        ({"since": "the other day"}, api.UsageError, "since"),
        ({"user": []}, api.Problem, "no job"),
        ({"user": "carol"}, api.Problem, "no job with user 'carol'"),
    ],
)
def test_errors_name_their_cause(ledger, arguments, error, cause):
    with pytest.raises(error, match=cause):
        api.connect(state_dir=ledger).report(**arguments)
