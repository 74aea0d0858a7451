"""Whose work it is, in containers of each kind. Their /proc is made up."""

import pytest
from gpuledger.devices.records import Activity, Card, DeviceSample, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.measure import notes, own_cgroup
from gpuledger.measure.attribution import OURS, Attribution
from gpuledger.measure.processes import ProgramProcesses

from tests.support.node import Node

MEASURE, PROGRAM, NEIGHBOUR = 10, 11, 20
FREE = (0, 0, ())


class Container:
    def __init__(self, root, namespace="pid:[7]", **environment):
        self.root = root
        for pid, parent, children in ((1, 0, ""), (MEASURE, 1, PROGRAM), (PROGRAM, MEASURE, ""), (NEIGHBOUR, 1, "")):
            Node.write(root / f"{pid}/status", f"Name:\tpython\nTgid:\t{pid}\nPPid:\t{parent}\nUid:\t1000\n")
            Node.write(root / f"{pid}/task/{pid}/children", str(children))
            (root / f"{pid}/fd").mkdir()
        (root / "self/ns").mkdir(parents=True)
        (root / "self/ns/pid").symlink_to(namespace)
        self.attribution = Attribution(ProgramProcesses(MEASURE, set(), str(root), control=str(root)), environment)

    def open_driver(self, pid=PROGRAM):
        (self.root / f"{pid}/fd/3").symlink_to("/dev/nvidiactl")

    def read(self, *cards):
        """Each card is its busy share, its GiB in use and its pids. The result has the cards that count."""
        readings = (
            Reading(
                Card(str(n), n), {"": Activity(busy, tuple(map(Process, pids)))}, {(Sensor.MEMORY_USED,): gib << 30}
            )
            for n, (busy, gib, pids) in enumerate(cards)
        )
        verdicts = self.attribution.judge(DeviceSample(tuple(readings)))
        return [int(uuid) for (uuid, _), judged in verdicts.items() if any(whose in OURS for _, whose in judged)]

    @property
    def notes(self):
        return [kind for kind, _ in notes.on_gpus(self.attribution.devices, "")]


@pytest.mark.parametrize(
    ("theirs", "own", "said"),
    [([NEIGHBOUR], [PROGRAM], []), ([5000], [5001], ["presumed"]), ([1], [1], ["presumed"]), ([], [], ["presumed"])],
    ids=["its own pids", "the host's pids", "one pid for the sandbox", "no pids"],
)
def test_a_neighbour_on_another_gpu_is_left_out(tmp_path, theirs, own, said):
    container = Container(tmp_path)
    container.open_driver(NEIGHBOUR)
    assert container.read((1, 5, theirs), FREE) == []
    container.open_driver()
    assert container.read((1, 5, theirs), FREE) == []
    assert container.read((1, 5, theirs), (0, 1, own)) == [1]
    assert container.read((1, 9, theirs), (0.5, 1, own)) == [1]
    assert container.notes == said


@pytest.mark.parametrize(("theirs", "both"), [([5000], [5000, 5001]), ([1], [1]), ([], []), ([], [PROGRAM])])
def test_a_neighbour_on_the_same_gpu_cannot_be_told_apart(tmp_path, theirs, both):
    container = Container(tmp_path)
    assert container.read((0.5, 5, theirs)) == []
    container.open_driver()
    assert [container.read((1, 7, both)) for _ in range(3)] == [[0]] * 3
    assert container.notes == ["mixed"]


@pytest.mark.parametrize("pids", [[5000], [1], [], [PROGRAM]])
def test_a_program_that_has_not_opened_the_driver_has_no_part(tmp_path, pids):
    container = Container(tmp_path)
    assert container.read(FREE) == container.read((1, 5, pids)) == []
    assert container.notes == ["no_gpu_used", "others"]


def test_a_gpu_that_is_not_visible_is_not_presumed(tmp_path):
    container = Container(tmp_path, CUDA_VISIBLE_DEVICES="1")
    container.open_driver()
    container.read(FREE, FREE)
    assert container.read((1, 5, [5000]), (1, 5, [5001])) == [1]


def test_a_host_that_hides_other_users_presumes_nothing(tmp_path):
    host = Container(tmp_path, "pid:[4026531836]")
    host.open_driver()
    assert host.read(FREE) == host.read((1, 5, [5000])) == []


def test_a_lagging_figure_is_no_neighbour(tmp_path):
    container = Container(tmp_path)
    container.read((0.8, 0, []))
    container.open_driver()
    for card in ((1, 2, [PROGRAM]), (1, 0, []), (0.3, 0, []), FREE):
        container.read(card)
    assert container.notes == []


@pytest.mark.parametrize(
    ("line", "mount", "expected"),
    [
        ("0::/job/step", "/ {} rw - cgroup2 cgroup2 rw", ["job/step", "job", ""]),
        ("4:memory:/docker/a/job", "/docker/a {} rw shared:1 - cgroup cgroup rw,memory", ["job", ""]),
        ("4:memory:/elsewhere", "/docker/a {} rw - cgroup cgroup rw,memory", []),
    ],
)
def test_the_cgroups_around_it(tmp_path, line, mount, expected):
    Node.write(tmp_path / "self/cgroup", f"7:pids:/other\n{line}\n")
    Node.write(tmp_path / "self/mountinfo", f"40 36 0:36 {mount.format(tmp_path)}\n")
    assert own_cgroup.directories(str(tmp_path)) == [str(tmp_path / name) for name in expected]
