"""The live view of `top`, and its keys."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gpuledger.analysis import status
from gpuledger.api import Document
from gpuledger.cli import printing
from gpuledger.cli.top_views import Choice, Frame, Screen
from gpuledger.common.errors import Problem

_Item = TypeVar("_Item")
_FILTERS = [(), status.FILTERS, *((kind,) for kind in status.FILTERS)]
_ESCAPES = {b"\x1b[6~": b" ", b"\x1b[5~": b"b", b"\x1b[B": b"j", b"\x1bOB": b"j", b"\x1b[A": b"k", b"\x1bOA": b"k"}
_KEY = re.compile(rb"\x1b[\[O][\d;]*.|.", re.DOTALL)
_RESIZE_CHECK_SECONDS = 0.25
_SHELLS_SCREEN, _OWN_SCREEN = b"\x1b[?1049l\x1b[?25h", b"\x1b[?1049h\x1b[?25l"
"""With the cursor shown, and hidden. They are written past Rich, since a signal may come while it draws."""


def is_possible() -> bool:
    return sys.stdout.isatty() and not Console().is_dumb_terminal


def run(read: Callable[[], Document], first: Document, choice: Choice, interval: float) -> None:
    """Until `q`, Ctrl-C or SIGTERM."""
    console = Console(highlight=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    with (
        suppress(KeyboardInterrupt),
        _keyboard() as keys,
        Live(console=console, screen=True, auto_refresh=False) as live,
        _suspension() as resumed,
    ):
        latest: Document | Problem = first
        due = time.monotonic() + interval
        while True:
            if isinstance(latest, Problem):
                frame = None
                live.update(printing.plain(latest), refresh=True)
            else:
                frame = Screen(console, latest, choice).frame()
                live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(frame.lines), refresh=True)
            size, typed = console.size, ""
            resumed.clear()
            while not (typed or resumed) and console.size == size and (left := due - time.monotonic()) > 0:
                typed = keys(min(left, _RESIZE_CHECK_SECONDS))
            if typed == "q":
                return
            if typed and frame:
                choice = after_key(choice, typed, frame)
            if time.monotonic() >= due:
                try:
                    latest = read()
                except Problem as problem:
                    latest = problem
                due = time.monotonic() + interval


def after_key(choice: Choice, key: str, frame: Frame) -> Choice:
    if key == "m":
        return choice._replace(view="list" if frame.view == "map" else "map")
    if key == "s":
        return choice._replace(view="list", sort=_following(list(status.SORTS), choice.sort), first=0)
    if key == "f":
        return choice._replace(only=_following(_FILTERS, choice.only), first=0)
    if key in (" ", "j") and frame.rows and frame.rows.stop < frame.all_rows:
        return choice._replace(first=frame.rows.stop if key == " " else frame.rows.start + 1)
    if key in ("b", "k") and frame.rows:
        return choice._replace(first=max(0, frame.rows.start - (len(frame.rows) if key == "b" else 1)))
    return choice


def _following(items: Sequence[_Item], item: _Item) -> _Item:
    return items[(items.index(item) + 1) % len(items)]


@contextmanager
def _suspension() -> Iterator[list[int]]:
    """Ctrl-Z gives the shell its screen back. The list gains an item when the view must be drawn again."""
    resumed: list[int] = []

    def suspend(number: int, _: object) -> None:
        os.write(sys.stdout.fileno(), _SHELLS_SCREEN)
        signal.signal(number, previous)
        signal.raise_signal(number)
        signal.signal(number, suspend)
        os.write(sys.stdout.fileno(), _OWN_SCREEN)
        resumed.append(number)

    previous = signal.signal(signal.SIGTSTP, suspend)
    try:
        yield resumed
    finally:
        signal.signal(signal.SIGTSTP, previous)


@contextmanager
def _keyboard() -> Iterator[Callable[[float], str]]:
    """Gives a function that waits so many seconds for one key."""
    if not (sys.stdin and sys.stdin.isatty()):
        yield lambda seconds: time.sleep(seconds) or ""  # type: ignore[func-returns-value]
        return
    terminal, pending = sys.stdin.fileno(), list[bytes]()

    def key(seconds: float) -> str:
        if not pending and select.select([terminal], [], [], seconds)[0]:
            pending.extend(_KEY.findall(os.read(terminal, 1024) or b"q"))  # nothing comes once the terminal is gone
        return _ESCAPES.get(typed := pending.pop(0), typed).decode(errors="replace") if pending else ""

    def take_back(*_: object) -> None:
        """A shell resets the terminal at Ctrl-Z. After `bg` this stops the process, and `fg` interrupts it."""
        with suppress(termios.error):
            tty.setcbreak(terminal, termios.TCSANOW)  # the default would drop a key that was just typed

    saved = termios.tcgetattr(terminal)
    tty.setcbreak(terminal, termios.TCSANOW)
    previous = signal.signal(signal.SIGCONT, take_back)
    try:
        yield key
    finally:
        signal.signal(signal.SIGCONT, previous)
        with suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)
