"""Programs in the shapes that schedulers write. Real ones are read from a real kernel in tests/slurm."""

from gpuledger.devices.records import Card, Instance
from gpuledger.jobs.grants.device_files import device_files
from gpuledger.jobs.grants.device_filter import evaluate

CARDS = [Card("A", 0, 2), Card("B", 1, 0), Card("C", 2, 1)]
TABLE = device_files(CARDS, "/nonexistent")


def program(rules):
    code = [(0x61, 0x12, 0, 0), (0x54, 2, 0, 0xFFFF), (0x61, 0x13, 0, 0), (0x74, 3, 0, 16)]
    code += [(0x61, 0x14, 4, 0), (0x61, 0x15, 8, 0)]
    for (major, minor), allow in rules.items():
        code += [(0x55, 2, 4, 2), (0x55, 4, 3, major), (0x55, 5, 2, minor), (0xB7, 0, 0, allow), (0x95, 0, 0, 0)]
    return [*code, (0xB7, 0, 0, 1), (0x95, 0, 0, 0)]


def test_only_an_explicit_allow_is_a_grant():
    assert evaluate([program({(195, 2): 1, (195, 0): 0})], TABLE) == {("A", "")}
    assert evaluate([program({(195, 2): 0, (195, 0): 0})], TABLE) == set()


def test_htcondor_names_only_the_cards_that_it_denies():
    assert evaluate([program({(195, 0): 0, (195, 1): 0})], TABLE, denies_all_others=True) == {("A", "")}
    assert evaluate([program({})], TABLE, denies_all_others=True) is None


def test_flux_names_what_it_allows_and_all_minors_at_once_are_no_grant():
    def allowing(minor):
        checks = [(0x55, 2, 2, 195)] if minor is None else [(0x55, 2, 3, 195), (0x55, 3, 2, minor)]
        exits = [(0xB7, 0, 0, 1), (0x95, 0, 0, 0), (0xB7, 0, 0, 0), (0x95, 0, 0, 0)]
        return [(0x61, 0x12, 4, 0), (0x61, 0x13, 8, 0), *checks, *exits]

    assert evaluate([allowing(1)], TABLE) == {("C", "")}
    assert evaluate([allowing(255)], TABLE) == set()
    assert evaluate([allowing(None)], TABLE) is None


def test_no_rule_or_an_unknown_instruction_is_no_answer():
    for programs in ([], [[]], [program({})], [[(0x85, 0, 0, 1), *program({(195, 2): 1})]], [[(0x05, 0, -1, 0)]]):
        assert evaluate(programs, TABLE) is None


def test_a_mig_instance_needs_its_two_caps(node):
    node.write(node.proc / "devices", "Character devices:\n195 nvidia\n508 nvidia-caps\n")
    minors = "gpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi2/access 21\ngpu0/gi2/ci0/access 22\n"
    node.write(node.proc / "driver/nvidia-caps/mig-minors", minors)
    card = Card("A", 0, 0, slices=7, instances=tuple(Instance(id_, 3, compute_ids=(0,)) for id_ in "12"))
    rules = {(195, 0): 1, (508, 12): 0, (508, 13): 0, (508, 21): 1, (508, 22): 1}
    assert evaluate([program(rules)], device_files([card], str(node.proc))) == {("A", "2")}
