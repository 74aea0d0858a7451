import subprocess
import sys
from pathlib import Path

from pytest import approx

from tests.support.daemon import answer, gpuledger, refusal

WORKER = """
import sys, time
END = time.time() + 3
def compute():
    while time.time() < END: pass
def wait_for_ever():
    time.sleep(END - time.time())
def step(rank):
    wait_for_ever() if rank == 2 else compute()
step(int(sys.argv[1]))
"""


def ranks(tmp_path, *flags, **files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return answer("ranks", *(tmp_path / name for name in files), *flags)


def members(result):
    return [group["members"] for group in result["groups"]]


def test_similarity_subsumption_and_the_lattice_of_a_worked_example(tmp_path):
    result = ranks(tmp_path, p="A;B 1", q="B 9")
    assert (result["similarity"], result["subsumption"]) == ([[1, 0], [0, 1]], [[1, 1], [approx(1 / 3), 1]])
    assert [group["only_here"] for group in result["groups"]] == [["<root> > A", "A > B"], ["<root> > B"]]
    assert [(concept["groups"], concept["parents"]) for concept in result["lattice"]] == [
        ([0, 1], []),
        ([0], [0]),
        ([1], [0]),
        ([], [1, 2]),
    ]
    assert ranks(tmp_path, p="A;B;A;C 1", q="B;B 1")["subsumption"][0][1] == 1


def test_noise_merges_at_the_threshold_and_line_numbers_are_no_difference(tmp_path):
    common = ";".join(f"f{depth} (a.py:{{0}})" for depth in range(20))
    files = {"a": f"{common.format(1)} 99\r\n\r\n", "b": f"{common.format(2)} 99\n{common.format(3)};rare 1"}
    assert members(ranks(tmp_path, "--threshold", 1, **files)) == [["a"], ["b"]]
    for flags in ((), ("--threshold", 1, "--min-share", 0.05)):
        assert sorted(*members(ranks(tmp_path, *flags, **files))) == ["a", "b"]
    both = 'process 7:"py a;b";process 8:"py";main;x 1\nprocess 7:"py a;b";main;y 1'
    assert members(ranks(tmp_path, all=both)) == [["all:7"], ["all:8"]]
    (tmp_path / "bad").write_text("A 1\nA;B\n")
    assert "bad: line 2" in refusal("ranks", tmp_path / "bad")


def test_real_mpi_jobs(data):
    assert len(*members(answer("ranks", *data.glob("stacks-mpi/lulesh*")))) == 8
    assert members(answer("ranks", *data.glob("stacks-mpi/cpi*"), "--threshold", 0.6))[-1] == ["cpi-rank0.folded"]


def test_py_spy_finds_the_stuck_worker(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    (tmp_path / "stacks").mkdir()
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw", "--idle"]
    workers = [
        subprocess.Popen(
            [*spy, "-o", tmp_path / f"stacks/rank{rank}", "--", sys.executable, "-S", tmp_path / "worker.py", str(rank)]
        )
        for rank in range(4)
    ]
    assert [worker.wait() for worker in workers] == [0] * 4
    flags = ("ranks", tmp_path / "stacks", "--min-share", 0.4)
    assert [sorted(group) for group in members(answer(*flags))] == [["rank0", "rank1", "rank3"], ["rank2"]]
    assert "step (worker.py) > wait_for_ever (worker.py)" in gpuledger(*flags).stdout
