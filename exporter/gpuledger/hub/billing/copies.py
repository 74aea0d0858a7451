"""Each closed month is also kept in a file, from which it comes back if an older backup of the database is restored."""

import gzip
import json
import logging
import os
import re
import zlib
from pathlib import Path

from sqlalchemy import select

from gpuledger.analysis.bills.draft import MONTH, Bill
from gpuledger.analysis.bills.lines import Line
from gpuledger.common.errors import Problem
from gpuledger.hub.billing import months
from gpuledger.hub.database import Database, DatabaseProblem
from gpuledger.hub.schema import bill_lines, closed_months, identity

FOLDER = "closed-months"

log = logging.getLogger(__name__)


def synchronize(database: Database, state_dir: str) -> None:
    """The folder is named after the database, so that no other takes its months."""
    with database.reading() as db:
        folder = Path(database.folder(state_dir), FOLDER)
        if not (name := db.scalar(select(identity.c.name))):
            raise DatabaseProblem(f"{database.name} has lost its identity, or is being restored")
        folder /= name
        revisions = dict(db.execute(select(closed_months.c.month, closed_months.c.revision)).all())
    try:
        files = [path for path in sorted(folder.glob("*.json.gz")) if re.match(rf"{MONTH}\.", path.name)]
        for path in (path for path in files if path.name[:7] not in revisions):
            _restore(database, path)
        for month, revision in revisions.items():
            if not (current := folder / f"{month}.{revision}.json.gz").exists():
                _write(database, month, current)
            for outdated in (path for path in files if path.name.startswith(month) and path != current):
                outdated.unlink(missing_ok=True)
    except OSError as error:
        raise Problem(f"cannot keep the copies of closed months in {folder}: {error.strerror or error}") from error


def _write(database: Database, month: str, path: Path) -> None:
    with database.reading() as db:
        lines = [line._asdict() for line in months.lines(db, bill_lines.c.month == month)]
        content = json.dumps({"heading": months.headings(db)[month], "lines": lines})
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(unfinished := path.with_name(f".{os.getpid()}.new"), "wb") as file:
        file.write(gzip.compress(content.encode(), 6))
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def _restore(database: Database, path: Path) -> None:
    try:
        kept = json.loads(gzip.decompress(path.read_bytes()))
        bill = Bill(kept["heading"], [Line(**line) for line in kept["lines"]])
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError) as error:
        raise Problem(f"{path} is damaged, and the database lacks that month: restore a later backup") from error
    with database.writing() as db:
        if bill.heading["month"] not in months.settled(db):
            months.add(db, bill, {})
            log.warning("the database lacked the closed month %s, which is back from %s", bill.heading["month"], path)
