"""Each reader gets a week once, whatever the mail server and the record of sent mail do."""

import json
import shutil
import subprocess

import pytest
from gpuledger.cli.main import main
from gpuledger.settings.pseudonyms import Pseudonyms

from tests.digest.week import ADMINS, MONDAY, arguments, prose, recipients, write_week
from tests.support.daemon import COMMAND
from tests.support.waiting import free_port

EVERYONE = ["alice", "bob", "carol", "admins"]


@pytest.fixture
def digest(ledger, mailbox, tmp_path):
    def run(*flags, source=("--state-dir", ledger), **settings):
        return main(arguments(tmp_path, settings.pop("smtp_server", mailbox.address), *source, *flags, **settings))

    return run


@pytest.mark.parametrize("farewell", ["421 Going down", "500 What?", None])
def test_nothing_after_the_letter_was_taken_is_a_failure(digest, mailbox, farewell):
    mailbox.farewell = farewell
    assert [digest(), digest()] == [0, 0]
    assert recipients(mailbox) == EVERYONE


def test_an_address_listed_twice_gets_one_letter(digest, mailbox):
    assert digest(admin_addresses=[ADMINS, "Admins@Example.org", ADMINS]) == 0
    assert recipients(mailbox) == EVERYONE


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("550 No such\x1b user", "refused (bob@example.org: 550 No such user)"),
        ("451-Try\r\n451 later", "deferred (bob@example.org: 451 Try later)"),
        ("421 Closing", "deferred (bob@example.org: 421 Closing)"),
        (None, "failed (bob@example.org: Connection unexpectedly closed"),
    ],
)
def test_a_letter_that_fails_is_reported_and_sent_by_the_next_run(digest, mailbox, reply, told):
    mailbox.replies = {"bob@example.org": reply}
    assert digest() == 1
    text = prose(mailbox, ADMINS)
    assert f"bob: 11.75 of 12.00 GPU-hours; {told}" in text and "sent (carol@example.org)" in text
    mailbox.replies = {}
    assert digest() == 0
    assert recipients(mailbox) == ["alice", "carol", "admins", "bob"]


def test_the_admins_learn_what_was_sent_before_and_who_has_no_address(digest, mailbox):
    addresses = {"alice": "a@example.org", "bob": "{login}@example.org"}
    digest(addresses={"alice": "a@example.org"}, admin_addresses=[])
    digest(addresses=addresses)
    assert recipients(mailbox) == ["a", "bob", "admins"]
    assert "Letters due: 3 (no address in site.yml: 1; sent: 1; sent before: 1)." in prose(mailbox, ADMINS)


def test_a_dead_server_is_not_tried_for_every_user(digest, mailbox, tmp_path, caplog):
    source = ("--state-dir", write_week(tmp_path, list("abcde")))
    assert digest(source=source, smtp_server=f"127.0.0.1:{free_port()}") == 1
    assert (caplog.text.count("Connection refused"), caplog.text.count("did not try")) == (3 + 1, 2)
    assert digest(source=source) == 0
    assert recipients(mailbox) == [*"abcde", "admins"]


def test_a_password_that_cannot_be_used_is_named_but_not_shown(digest, mailbox, tmp_path, caplog):
    (tmp_path / "password").write_text("sésame", encoding="utf-8")
    assert digest(smtp_user="u", smtp_password_file=str(tmp_path / "password")) == 1
    assert digest(smtp_user="u") == 1
    assert "must be ASCII" in caplog.text and "no smtp_password_file" in caplog.text and "é" not in caplog.text
    assert not mailbox.received


def test_another_source_is_mailed_but_another_spelling_is_not(digest, ledger, mailbox, tmp_path):
    (tmp_path / "link").symlink_to(ledger)
    for path in (ledger, f"{ledger}/", ledger / "ledger.db", tmp_path / "link"):
        assert digest(source=("--state-dir", path)) == 0
    assert recipients(mailbox) == EVERYONE
    digest(source=("--state-dir", shutil.copytree(ledger, tmp_path / "second")))
    assert recipients(mailbox) == 2 * EVERYONE


@pytest.mark.parametrize(
    "damage", [b"[1711324800.0, 17119", b"\0\0\0", b'[1, 2, "user \xc3', b"17\n", b'["a", {}, 3]\n']
)
def test_old_lines_count_and_damaged_ones_cost_nothing(digest, mailbox, tmp_path, damage, caplog):
    old = json.dumps([MONDAY, MONDAY + 7 * 86400, "user bob"]).encode()
    (tmp_path / "sent").write_bytes(old + b"\n" + damage)
    assert [digest(), digest()] == [0, 0]
    assert recipients(mailbox) == ["alice", "carol", "admins"] and "line 2 of the record" in caplog.text


def test_nothing_is_sent_that_cannot_be_recorded(digest, mailbox, tmp_path, capsys):
    assert digest("--sent-file", tmp_path) == 1
    assert "cannot keep the record of sent mail" in capsys.readouterr().err and not mailbox.received


def test_runs_at_once_send_each_letter_once(ledger, mailbox, tmp_path):
    command = [*COMMAND, *arguments(tmp_path, mailbox.address, "--state-dir", ledger)]
    mailbox.pause = 0.2
    assert [run.wait(120) for run in [subprocess.Popen(command) for _ in range(3)]] == [0, 0, 0]
    assert recipients(mailbox) == EVERYONE


def test_pseudonyms_and_uids_are_no_addresses_unless_listed(digest, mailbox, tmp_path):
    (tmp_path / "key").write_text("k" * 32)
    addresses = {"*": "{login}@example.org", Pseudonyms(str(tmp_path / "key")).of("bob"): "b@example.org"}
    digest("--pseudonyms", tmp_path / "key", addresses=addresses)
    assert recipients(mailbox) == ["b", "admins"]
    assert "no address in site.yml: 2" in prose(mailbox, ADMINS) and "alice" not in prose(mailbox, ADMINS)
    digest(source=("--state-dir", write_week(tmp_path, ["54321", "root", "user-0123456789ab", "user-one"])))
    assert recipients(mailbox)[2:] == ["user-one", "admins"]


def test_a_week_without_data_is_told_once_and_its_digest_may_follow(digest, ledger, mailbox, tmp_path):
    source = ("--state-dir", tmp_path / "late")
    assert [digest(source=source), digest(source=source)] == [1, 1]
    assert list(mailbox.of(ADMINS)) == ["No data on GPU use in the week from 2024-03-25"]
    assert "cannot read" in prose(mailbox, ADMINS)
    shutil.copytree(ledger, tmp_path / "late")
    assert digest(source=source) == 0
    assert recipients(mailbox) == ["admins", *EVERYONE]
    assert digest("--until", "2024-03-20", source=source) == 1
    assert "no reading of any GPU" in " ".join(mailbox.received[-1][1].get_content().split())


def test_no_notice_follows_the_weeks_digest(digest, ledger, mailbox, tmp_path):
    source = ("--state-dir", shutil.copytree(ledger, tmp_path / "gone"))
    digest(source=source)
    shutil.rmtree(tmp_path / "gone")
    assert digest(source=source) == 1
    assert recipients(mailbox) == EVERYONE


def test_a_prometheus_that_is_down_is_told_without_its_password(digest, mailbox, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    assert digest(source=("--prometheus", f"http://me:secret@{address}")) == 1
    text = prose(mailbox, ADMINS)
    assert f"cannot reach http://{address}" in text and "secret" not in text + (tmp_path / "sent").read_text()
