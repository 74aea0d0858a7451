import random
from itertools import combinations

import pytest
from gpuledger.analysis import structure
from pytest import approx

from tests.support.daemon import answer, refusal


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


def test_a_low_threshold_sets_the_root_of_a_real_mpi_job_apart(data):
    assert members(answer("ranks", *data.glob("stacks-mpi/cpi*"), "--threshold", 0.6))[-1] == ["cpi-rank0.folded"]


def reached(pairs):
    closure = set(pairs)
    while more := {(a, d) for a, b in closure for c, d in closure if b == c} - closure:
        closure |= more
    return closure


@pytest.mark.parametrize("seed", range(20))
def test_the_measures_agree_with_their_definitions_on_random_graphs(seed):
    rng = random.Random(seed)
    sets = [frozenset((rng.choice("abcdef"), rng.choice("abcdef")) for _ in range(rng.randrange(12))) for _ in range(4)]
    groups = [structure.Group([], pairs) for pairs in sets]
    assert structure.similarities(groups) == [[structure.similarity(p, q) for q in sets] for p in sets]
    closures = list(map(reached, sets))
    assert structure.subsumption(groups) == [[len(p & q) / len(q) if q else 1 for q in closures] for p in closures]
    everything = frozenset().union(*sets)
    intents = {everything.intersection(*some) for size in range(5) for some in combinations(sets, size)}
    assert {(tuple(concept.groups), concept.pairs) for concept in structure.lattice(groups)} == {
        (tuple(number for number, pairs in enumerate(sets) if intent <= pairs), intent) for intent in intents
    }
