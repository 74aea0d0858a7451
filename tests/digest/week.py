"""A made-up week, and the digest of it."""

import json
import re

from gpuledger.devices.records import Card

from tests.support.rig import Rig, census, job, reading

MONDAY = 1_711_324_800
"""2024-03-25, UTC."""
ADMINS = "admins@example.org"


def write_week(directory, users, hours=12, **about):
    """From Monday noon, each user holds one idle GPU with job 100, 101 and so on."""
    rig = Rig(directory, interval=300, start=MONDAY + 12 * 3600)
    cards = [Card(f"GPU-{number}", number, number, "A100") for number in range(len(users))]
    jobs = [job(100 + number, user, cards[number], **about) for number, user in enumerate(users)]
    rig.run(hours * 3600, [reading(card, 0) for card in cards], census(*jobs))
    rig.store.close()
    return directory


def arguments(directory, smtp_server, *flags, **settings):
    site = {"smtp_server": smtp_server, "admin_addresses": [ADMINS], "addresses": {"*": "{login}@example.org"}}
    (directory / "site.yml").write_text(json.dumps(site | settings, ensure_ascii=False), encoding="utf-8")
    files = ("--site", directory / "site.yml", "--sent-file", directory / "sent")
    return [str(word) for word in ("digest", *files, "--until", "2024-04-03", "--timezone", "UTC", *flags)]


def prose(mailbox, recipient):
    """The one letter of that recipient, unwrapped."""
    (text,) = mailbox.of(recipient).values()
    return " ".join(text.split())


def recipients(mailbox):
    return [address.partition("@")[0] for address, _ in mailbox.received]


def commands(text):
    return re.findall(r"^    (gpuledger .*?)\r?$", text, re.MULTILINE)
