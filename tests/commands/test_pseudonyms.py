"""What a command reads beside the history gets pseudonyms too."""

from tests.support.daemon import answer, refusal
from tests.support.node import ALICE
from tests.support.rig import A, Rig, census, job, reading

PERIOD = ("--since", "2023-11-14", "--until", "2023-11-16", "--timezone", "UTC")


def test_reports_and_sacct_rows(tmp_path):
    (tmp_path / "key").write_text("a secret that is long enough")
    (tmp_path / "site.yml").write_text("mask_accounts_and_pods: true")
    (tmp_path / "sacct").write_text(
        "JobID|User|Start|End|AllocTRES\n2|carol|2023-11-14T22:15:00|2023-11-14T23:15:00|gres/gpu=1\n"
    )
    Rig(tmp_path).run(5, [reading(A, 1)], census(job(1, "alice", A, account="alicelab")))
    plain = ("report", "--state-dir", tmp_path, *PERIOD)
    masked = (*plain, "--pseudonyms", tmp_path / "key")
    for setting in (["--mask-accounts-and-pods"], ["--site", tmp_path / "site.yml"]):
        assert [row["account"][:8] for row in answer(*masked, "--by", "account", *setting)["rows"]] == ["account-"]
    assert [row["user"][:5] for row in answer(*masked, "--reconcile", tmp_path / "sacct")["rows"]] == 2 * ["user-"]
    assert "needs --pseudonyms" in refusal(*plain, "--mask-accounts-and-pods", status=2)


def test_top_of_an_exporter(node, serve, tmp_path):
    (tmp_path / "key").write_text("a secret that is long enough")
    node.slurm_task(11, 100, ALICE, gpus="0")
    daemon = serve()
    daemon.when(lambda scrape: scrape.holdings())
    shown = answer("top", "--exporter", daemon.url, "--pseudonyms", tmp_path / "key")
    assert [row["user"][:5] for row in shown["users"]] == ["user-"]
