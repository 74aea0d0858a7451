"""`gpuledger digest`."""

import argparse
import logging
from pathlib import Path

from gpuledger.cli import printing, sources
from gpuledger.documents import digest, post
from gpuledger.errors import Problem

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print the letters, and send nothing")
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
    site, clock = sources.site(options), sources.clock(options)
    week = clock._replace(now=min(clock.now, sources.moment(options, clock, "until"))).last_week()
    letters = list(digest.letters(sources.history(options, site), site, clock, week))
    if options.dry_run:
        printing.show(*(f"To: {letter.address}\nSubject: {letter.subject}\n\n{letter.text}" for letter in letters))
        return 0
    with post.record(options.sent_file) as record:
        due, failed = [letter for letter in letters if not record.has(week, letter)], 0
        for letter in due:
            try:
                post.send(letter, site)
                record.add(week, letter)
            except Problem as problem:
                log.error("%s", problem)
                failed += 1
    log.info(
        "sent %d letters; %d failed, and %d had been sent before", len(due) - failed, failed, len(letters) - len(due)
    )
    return int(failed > 0)
