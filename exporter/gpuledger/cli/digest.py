"""`gpuledger digest`."""

import argparse
import logging
import os
import re
from pathlib import Path

from gpuledger.analysis import visibility_notes
from gpuledger.cli import sources
from gpuledger.common.errors import Problem, UsageError
from gpuledger.documents import digest, mail
from gpuledger.documents.digest_commands import SourceFlags, flag
from gpuledger.ledger import state_dir
from gpuledger.ledger.database import FILE_NAME
from gpuledger.settings.site import SiteSettings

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
    parser.add_argument(
        "--timezone", metavar="ZONE", help="in which weeks begin on Monday (default: site.yml's, or this machine's)"
    )
    sources.add_source(parser)


def run(options: argparse.Namespace) -> int:
    books = sources.connect(options)
    site, clock = books.site, books.clock()
    week = clock._replace(now=min(clock.now, clock.moment(options.until, "until"))).last_week()
    flags, source = _flags(options, site), _source_key(options, site)
    try:
        visibility_notes.require_all(books.history, "digest")
        letters = digest.Digest(books.history, site, clock, week, flags)
    except UsageError:
        raise
    except Problem as problem:
        log.error("%s", problem)
        notices = digest.notices(problem, site, clock, week, flags)
        if options.dry_run:
            _show(notices)
        else:
            _tell(mail.send_once(notices, week, site, options.sent_file, source))
        return 1
    if options.dry_run:
        _show(letters.preview())
        return 0
    outcome = mail.send_digest(letters, week, site, options.sent_file, source)
    _tell(outcome)
    return int(bool(outcome.errors))


def _show(messages: list[digest.Message]) -> None:
    for message in messages:
        print(f"To: {message.address}\nSubject: {message.subject}\n\n{message.text}")


def _tell(outcome: mail.Outcome) -> None:
    for error in outcome.errors:
        log.error("%s", error)
    log.info("letters sent: %d; failed: %d; sent before: %d", outcome.sent, len(outcome.errors), outcome.sent_before)


def _without_password(url: str) -> str:
    return re.sub(r"^(\w+://)?[^/]*@", r"\1", url)


def _state_dirs(options: argparse.Namespace, site: SiteSettings) -> list[str]:
    """There are none where the source is a server."""
    return options.state_dir or ([] if _server(options, site) else [state_dir.default()])


def _server(options: argparse.Namespace, site: SiteSettings) -> str:
    return str(options.hub or options.prometheus or site.hub_url or site.prometheus_url)


def _flags(options: argparse.Namespace, site: SiteSettings) -> SourceFlags:
    """This run's own, fit to be read by others and typed in any directory."""
    given = [("state-dir", os.path.abspath(path)) for path in _state_dirs(options, site)]
    given += [(name, _without_password(getattr(options, name) or "")) for name in ("hub", "prometheus")]
    given += [("timezone", options.timezone)]
    for name, value in vars(options).items():
        if value and (name == "site" or name.startswith(("hub_", "prometheus_"))):
            text = value if name == "prometheus_user" else os.path.abspath(value)
            given.append((name.replace("_", ".", 1).replace("_", "-"), text))
    pseudonyms = flag("pseudonyms", os.path.abspath(options.pseudonyms)) if options.pseudonyms else ()
    pseudonyms += ("--mask-accounts-and-pods",) if options.mask_accounts_and_pods else ()
    return SourceFlags(
        tuple(word for name, text in given if text for word in flag(name, text)), options.cluster, pseudonyms
    )


def _source_key(options: argparse.Namespace, site: SiteSettings) -> str:
    """What the record of sent mail knows the source by, however its path or URL was spelled."""
    if paths := _state_dirs(options, site):
        return " ".join(sorted({os.path.realpath(path).removesuffix(f"/{FILE_NAME}") for path in paths}))
    server = _without_password(_server(options, site)).rpartition("://")[2].rstrip("/")
    return server if options.cluster is None else f"{server} cluster={options.cluster}"
