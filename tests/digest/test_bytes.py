"""The bytes of a letter, as composed and as a real Postfix delivers them."""

import email
import email.policy
import os
import re
import subprocess

import pytest
from gpuledger.documents import smtp
from gpuledger.documents.digest import Message
from gpuledger.documents.plain_text import paragraph
from gpuledger.settings.site import SiteSettings
from hypothesis import example, given
from hypothesis import strategies as st

from tests.digest.week import arguments, commands, write_week
from tests.support import postfix
from tests.support.daemon import COMMAND

APP = "naïve From 模型 =?utf-8?q?x?= From .py"
TEXTS = st.lists(st.sampled_from(["From ", "\n", "é", ".", "=", " ", "a" * 7, "b" * 66, "c" * 999])).map("".join)


@given(TEXTS)
@example("é" + "a" * 67 + "From here")
def test_any_text_arrives_whole_and_no_line_is_long_or_begins_with_from(text):
    sent = smtp.compose(Message("", "a@example.org", "Subject", text + "\n"), SiteSettings()).as_bytes()
    message = email.message_from_bytes(sent, policy=email.policy.default)
    assert message.get_content().replace("\r\n", "\n") == text + "\n"
    longest = 998 if message["Content-Transfer-Encoding"] == "7bit" else 76
    assert sent.isascii() and b"\nFrom " not in sent and max(map(len, sent.splitlines())) <= longest
    assert "\nFrom " not in paragraph(text)


@pytest.mark.skipif(os.geteuid() != 0, reason="Postfix starts only as root")
def test_what_postfix_delivers(tmp_path):
    write_week(tmp_path, ["alice", "aase", "gone", "full"], app=APP)
    addresses = {"*": "{login}@example.org", "aase": "åse@example.org"}
    command = arguments(tmp_path, postfix.ADDRESS, "--state-dir", tmp_path, addresses=addresses)
    with postfix.running("alice", "åse", "full", "admins") as server:
        run = [*server.enter, *COMMAND, *command]
        assert [subprocess.run(run, timeout=120).returncode for _ in range(2)] == [1, 1]
        boxes = server.mailboxes()
    assert boxes.keys() == {"alice", "åse", "admins"}
    letters = {}
    for name, box in boxes.items():
        assert re.findall(rb"^>*From ", box, re.MULTILINE) == [b"From "], "one letter, and no line escaped"
        letters[name] = letter = email.message_from_string(box.decode(), policy=email.policy.default)
        assert (letter["To"], letter["Auto-Submitted"]) == (f"{name}@example.org", "auto-generated")
        assert letter["Date"].datetime.tzinfo and not letter.defects
    assert len({re.fullmatch(r"<\S+@localhost>", letter["Message-ID"])[0] for letter in letters.values()}) == 3
    assert boxes["alice"].isascii() and f"({APP})" in " ".join(letters["alice"].get_content().split())
    summary = " ".join(letters["admins"].get_content().split())
    assert "refused (gone@example.org: 550 5.1.1" in summary and "deferred (full@example.org: 452 4.2.2" in summary
    assert "sent (åse@example.org)" in summary
    assert len(commands(letters["alice"].get_content())) == 2
