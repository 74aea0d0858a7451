"""`top` on a simulated cluster: its order, its filters, and what fits on a screen."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from collections import Counter

import pytest
from gpuledger import api
from gpuledger.analysis import status
from gpuledger.cli import printing, top_live, top_views
from gpuledger.cli.top_views import Choice, Screen
from gpuledger.history.records import DeviceInfo, DeviceStatus
from rich.console import Console

from tests.support.daemon import COMMAND, answer, gpuledger, refusal
from tests.support.node import ALICE

BUSY = {"utilization": 0.9, "efficiency": 0.9, "quiet_seconds": 0}
STUCK = BUSY | {"utilization": 1.0, "stuck_seconds": 7200}
IDLE = {"utilization": 0.0, "efficiency": 0.5, "quiet_seconds": 3600}
PAUSING = IDLE | {"quiet_seconds": 5}


def gpu(node, index, job="", user="", mig="", **figures):
    device = DeviceInfo(node, index, f"{node}-{index}", "A100", mig=mig, share=0.5 if mig else 1, simulated=True)
    return DeviceStatus(device, jobid=job, user=user, app="train.py" if job else "", **figures)


SMALL = status.document(
    [
        gpu("n10", 0, "3", "bob", **STUCK),
        gpu("n10", 1, "3", "bob", **STUCK),
        gpu("n10", 2, "4", "bob", **STUCK, up=False),
        gpu("n9", 0, "10", "alice", **BUSY, power_watts=300),
        gpu("n9", 1, "10", "alice", **IDLE, power_watts=60),
        gpu("n9", 2, "9", "carol", mig="1", **PAUSING),
        gpu("n9", 2, mig="2"),
        gpu("n9", 3),
    ],
    None,
)


def cluster(per_node, name="gpu{}", count=300):
    """One GPU in 20 is stuck, two are idle and one is free."""
    kinds = [STUCK, IDLE, IDLE, None, *[BUSY] * 16]
    places = [(name.format(number // per_node), number % per_node, kinds[number % 20]) for number in range(count)]
    return status.document(
        [
            gpu(node, index, str(number), f"user{number % 37}", **kind) if kind else gpu(node, index)
            for number, (node, index, kind) in enumerate(places)
        ],
        None,
    )


def places(document):
    return [f"{row['node']}:{row['device']}" for row in document["rows"]]


@pytest.fixture
def draw(monkeypatch):
    def frame(document, width, height, choice=Choice(None, "node", ())):  # noqa: B008
        monkeypatch.setattr(printing, "_WIDTH_IN_A_PIPE", width)
        drawn = Screen(Console(width=width, height=height), document, choice).frame()
        assert len(drawn.lines) == height and max(line.cell_len for line in drawn.lines) <= width
        return drawn, "\n".join(line.plain.rstrip() for line in drawn.lines)

    return frame


def test_stuck_gpus_are_waste_only_while_they_are_measured():
    assert [row["state"] for row in SMALL["rows"][-3:]] == ["stuck", "stuck", "unmeasured"]
    assert SMALL["users"] == [
        {"user": "bob", "jobs": 2, "gpus": 3, "idle_gpus": 0, "stuck_gpus": 2},
        {"user": "alice", "jobs": 1, "gpus": 2, "idle_gpus": 1, "stuck_gpus": 0},
        {"user": "carol", "jobs": 1, "gpus": 0.5, "idle_gpus": 0, "stuck_gpus": 0},
    ]
    assert [(job["job"], job["wasted_hours"]) for job in SMALL["wasteful_jobs"]] == [("3", 4), ("10", 1)]


@pytest.mark.parametrize(
    ("sort", "first"),
    [
        ("node", ["n9:0", "n9:1", "n9:2/1"]),
        ("waste", ["n10:0", "n10:1", "n9:1", "n9:2/1"]),
        ("idle", ["n9:1", "n9:2/1"]),
        ("stuck", ["n10:0", "n10:1"]),
        ("user", ["n9:0", "n9:1", "n10:0"]),
        ("job", ["n10:0", "n10:1", "n10:2", "n9:2/1", "n9:0"]),
        ("utilization", ["n9:1", "n9:2/1", "n9:0"]),
        ("power", ["n9:0", "n9:1"]),
    ],
)
def test_what_needs_a_look_comes_first(sort, first):
    assert places(status.select(SMALL, sort, ()))[: len(first)] == first


def test_a_filter_passes_over_short_pauses_and_keeps_a_users_whole_sum(capsys):
    idle = status.select(SMALL, "node", "idle")
    assert (places(idle), [(user["user"], user["gpus"]) for user in idle["users"]]) == (["n9:1"], [("alice", 2)])
    assert places(status.select(SMALL, "waste", ["idle", "stuck"])) == ["n10:0", "n10:1", "n9:1"]
    printing.show(*top_views.whole_list(idle))
    assert "cannot be judged now, and are left out: 1." in capsys.readouterr().out
    with pytest.raises(api.UsageError, match="idle, stuck, not 'busy'"):
        status.select(SMALL, "node", "busy")


def test_the_map_has_a_character_for_each_card(draw):
    assert "n9  #I-.  n10 SS~" in draw(SMALL, 80, 24, Choice("map", "node", ()))[1]
    assert draw(SMALL, 80, 24)[0].view == "list"


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
@pytest.mark.parametrize("per_node", [1, 4, 8, 300])
@pytest.mark.parametrize("name", ["gpu{}", "rack{}_of_a_site_with_very_long_names", "計算{}"])
def test_300_gpus_fit_with_the_worst_jobs(draw, size, per_node, name):
    text = draw(cluster(per_node, name), *size)[1]
    heading, legend, cells = text.split("\n\n")[0].split("\n", 2)
    assert "300 GPUs" in heading and legend == "S 15 stuck   I 30 idle   # 240 busy   . 15 free"
    assert Counter("".join(re.findall(r"(?<= )[SI#.]+(?= |$)", cells, re.M))) == {"S": 15, "I": 30, "#": 240, ".": 15}
    shown = re.findall(r"^\d+ +user\d+ .*?(\d) h 00 min", text, re.M)
    assert shown[:3] == ["2"] * 3 and f"{45 - len(shown)} more idle or stuck jobs" in text


def test_a_map_that_is_cut_says_by_how_much(draw):
    text = draw(cluster(8, count=4000), 80, 24)[1]
    drawn = sum(map(len, re.findall(r"^gpu\d+ +([SI#.]+)$", text, re.M)))
    assert drawn > 500 and f"{4000 - drawn:,} more GPUs" in text


@pytest.mark.parametrize("view", ["map", "list"])
def test_a_tiny_screen_is_not_overrun(view):
    for width, height in ((1, 1), (10, 2), (20, 5), (40, 8)):
        frame = Screen(Console(width=width, height=height), cluster(4), Choice(view, "node", ())).frame()
        assert len(frame.lines) == height


def test_paging_reaches_every_row_and_stops_at_the_ends(draw):
    document, choice, seen = cluster(4, count=60), Choice("list", "node", ()), set()
    for key in "    ":
        frame, text = draw(document, 80, 24, choice)
        seen |= set(re.findall(r"^(gpu\d+) +(\d) ", text, re.M))
        choice = top_live.after_key(choice, key, frame)
    assert len(seen) == 60 and "to 60 of 60" in text
    for key in "bbbk":
        choice = top_live.after_key(choice, key, draw(document, 80, 24, choice)[0])
    assert choice.first == 0


def test_flags_and_keys_on_a_daemon(driver, node, serve):
    node.slurm_task(11, 100, ALICE, gpus="0,1")
    driver.cards[0].start(100)
    driver.cards[0].load(80)
    daemon = serve()
    daemon.watch()
    top = ("top", "--exporter", daemon.url)
    assert [row["gpu"] for row in answer(*top, "--idle")["rows"]] == [1]
    assert [row["gpu"] for row in answer(*top, "--sort", "utilization")["rows"]] == [1, 0]
    assert "No GPU is known to be stuck." in gpuledger(*top, "--stuck").stdout
    header = gpuledger(*top, "--format", "csv").stdout.splitlines()[:1]
    assert gpuledger(*top, "--stuck", "--format", "csv").stdout.splitlines() == header
    assert " #I\n" in gpuledger(*top, "--view", "map").stdout
    assert "invalid choice" in refusal(*top, "--sort", "age", status=2)
    ours, theirs = pty.openpty()
    before, shown = termios.tcgetattr(theirs), bytearray()

    def await_text(wanted):
        shown.clear()
        while wanted not in shown:
            shown.extend(os.read(ours, 65536))
        del shown[: shown.index(wanted)]

    for end in (lambda: os.write(ours, b"q"), lambda: live.send_signal(signal.SIGTERM)):
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        with subprocess.Popen([*COMMAND, *top], stdin=theirs, stdout=theirs, env=environment) as live:
            try:
                for key, wanted in ((b"", b"q quit"), (b"m", b"2 GPUs on 1 node"), (b"sf", b"by waste, only idle or")):
                    os.write(ours, key)
                    await_text(wanted)
                live.send_signal(signal.SIGTSTP)
                await_text(b"\x1b[?1049l\x1b[?25h")  # the shell's screen, with a cursor
                while b"q quit" not in shown.partition(b"\x1b[?1049h")[2]:
                    live.send_signal(signal.SIGCONT)
                    shown.extend(os.read(ours, 65536) if select.select([ours], [], [], 0.1)[0] else b"")
                end()
                assert (live.wait(30), termios.tcgetattr(theirs)) == (0, before)
            finally:
                live.kill()
        termios.tcflush(ours, termios.TCIFLUSH)
