"""`gpuledger digest`."""

import argparse
import logging
from pathlib import Path

from gpuledger.cli import printing, sources
from gpuledger.documents import digest, mail

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print the messages, and send nothing")
    parser.add_argument(
        "--sent-file",
        type=Path,
        default="/var/lib/gpuledger-digest/sent",
        metavar="FILE",
        help="the record of who has had which week (default: %(default)s)",
    )
    parser.add_argument("--until", default="now", metavar="TIME", help="take the last whole week before (default: now)")
    parser.add_argument("--timezone", metavar="ZONE", help="in which weeks begin on Monday (default: this machine's)")
    sources.add_source(parser)


def run(options: argparse.Namespace) -> int:
    books = sources.connect(options)
    clock = books.clock()
    week = clock._replace(now=min(clock.now, clock.moment(options.until, "until"))).last_week()
    messages = list(digest.messages(books.history, books.site, clock, week))
    if options.dry_run:
        printing.show(*(f"To: {each.address}\nSubject: {each.subject}\n\n{each.text}" for each in messages))
        return 0
    sent, errors, sent_before = mail.send_once(messages, week, books.site, options.sent_file)
    for error in errors:
        log.error("%s", error)
    log.info("sent %d letters; %d failed, and %d had been sent before", sent, len(errors), sent_before)
    return int(bool(errors))
