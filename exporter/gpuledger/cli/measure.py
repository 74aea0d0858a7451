"""`gpuledger measure`. What only the summary needs is imported after the program has run."""

import argparse
import io
import os
import sys
from contextlib import redirect_stdout, suppress

from gpuledger.common.errors import UsageError
from gpuledger.launch import program
from gpuledger.measure.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--json FILE] [--html FILE] -- COMMAND [ARGUMENT ...]"
    parser.epilog = "The summary goes to standard error, and the exit status is the program's."
    parser.add_argument("--json", metavar="FILE", help="also write the figures there")
    parser.add_argument("--html", metavar="FILE", help="also write a page there")
    parser.add_argument(
        "--path.sysfs", dest="sysfs", default="/sys", metavar="DIR", help="where AMD cards are read (default: /sys)"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as -- python train.py")


def run(options: argparse.Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        options.parser.error("give a command after --")
    paths = [path for path in (options.json, options.html) if path is not None]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise UsageError("--json and --html name the same file")
    for path in paths:
        _refuse_unwritable(path)
    if options.sysfs != "/sys" and not os.path.isdir(options.sysfs):
        raise UsageError(f"--path.sysfs: {options.sysfs} is not a directory")
    session = Session(command, os.path.abspath(options.sysfs))
    end = session.wait()
    if session.has_started:
        # The status is the program's, whatever becomes of the summary.
        with suppress(Exception), redirect_stdout(sys.stderr):
            if isinstance(sys.stderr, io.TextIOWrapper):
                sys.stderr.reconfigure(errors="replace")  # an escape is wider than its column
            try:
                from gpuledger.cli import measure_output

                measure_output.deliver(session, end, options.json, options.html)
            except Exception as error:
                print(f"gpuledger: cannot show the summary: {error!r}")
            sys.stderr.flush()
    os._exit(program.end_as(end.status))  # Python's own exit would change the status if a stream is closed or full


def _refuse_unwritable(path: str) -> None:
    """It leaves no trace, and an older result stays until there is a new one."""
    if os.path.isdir(path) or os.path.basename(path) in ("", "-"):
        raise UsageError(f"cannot write {path!r}: give a file's name")
    try:
        if not os.path.exists(path):
            os.close(os.open(target := os.path.realpath(path), os.O_WRONLY | os.O_CREAT, 0o666))
            os.unlink(target)
        elif not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: Permission denied")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
