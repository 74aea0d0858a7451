"""Every command gives the same from a real hub as from the ledgers of the demo."""

import time
from contextlib import closing

import pytest
from gpuledger import api
from gpuledger.ledger.store import Store
from gpuledger.settings.config import Config
from gpuledger.simulate import cluster
from gpuledger.simulate.demo import DemoNode
from pytest import approx

from tests.support.daemon import gpuledger

DAY = 86400
START = (time.time() - 5 * DAY) // (7 * DAY) * 7 * DAY + 5 * DAY - 12_345
"""On the last Monday, so that the digest's week has the days before it."""
PERIODS = [{"since": START - 4 * DAY, "until": START}, {"since": START - 1.37 * DAY, "until": START - 4321}]


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    for node in cluster.NODES:
        (directory / node.name).mkdir()
        with closing(Store(str(directory / node.name), Config(), simulated_node=node.name)) as store:
            for _ in DemoNode(node, START, store).past(3):
                pass
    return directory


def leaves(value, path=""):
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, own in items for name, leaf in leaves(own, f"{path}/{key}").items()}
    return {path: value}


def test_each_command_gives_the_same(url, hubs, ledgers, tmp_path):
    hub = hubs(url).start()
    assert gpuledger("hub", "import", *hub.database_flags, ledgers).returncode == 0
    (tmp_path / "key").write_text("0123456789abcdef" * 4)

    def same(call, *arguments, pseudonyms=None, **options):
        sources = {"state_dir": ledgers}, {"hub": hub.url, "hub_token_file": str(hub.token_file)}
        books = [api.connect(**source, pseudonyms=pseudonyms, timezone="UTC") for source in sources]
        theirs, ours = (getattr(each, call)(*arguments, **options) for each in books)
        assert ours.pop("missing_nodes") == []
        kept = ({key: value for key, value in each.items() if key != "source"} for each in (ours, theirs))
        a, b = map(leaves, kept)
        near = {key: approx(value, 1e-6, 1e-6) if isinstance(value, float) else value for key, value in b.items()}
        differing = {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != near.get(key)}
        assert not differing, (call, arguments, options)
        return ours

    for period in PERIODS:
        for by in ("user", "account", "partition", "app", "model", "job"):
            jobs = same("report", by, **period)["rows"]
        same("report", **period, compare=True, partition="h100")
        same("report", "job", **period, user=["sim-llm", "sim-hoarder"], limit=3)
        same("report", **period, node="sim-node4", pseudonyms=str(tmp_path / "key"))
        same("whatif", [8, 16], **period, end_idle_after="1h")
        assert same("savings", **period)["rows"]
    whole = PERIODS[0]
    for row in jobs[::3]:
        same("job", row["job"], **whole)
    same("ranks", next(row["job"] for row in jobs if row["gpus_allocated"] > 1), **whole)
    assert same("advise", user="sim-vision", **whole)["subjects"][0]["requests"]

    typed = {"since": f"@{START - DAY}", "until": f"@{START}", "timezone": "UTC"}
    flags = [f"--{name}={value}" for name, value in typed.items()]
    (tmp_path / "site.yml").write_text("admin_addresses: ops@example.org")
    digest = "digest", "--dry-run", "--site", tmp_path / "site.yml", *flags[1:]
    for command in (("report", "--format=html", *flags), ("report", "--format=html", "--user=sim-llm", *flags), digest):
        texts = [gpuledger(*command, *source).stdout for source in (hub.source, ("--state-dir", ledgers))]
        ours, theirs = (
            [line for line in text.splitlines() if "GPU-hours" in line or "<path" in line] for text in texts
        )
        assert ours and ours == theirs
    served = hub.get("/api/v1/report", **typed, by="app", user="sim-llm").json()
    assert served["rows"] == same("report", "app", since=START - DAY, until=START, user="sim-llm")["rows"]
