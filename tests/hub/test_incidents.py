"""A broken card is one incident, also where the policy is off."""

import re

import pytest
from gpuledger.devices.records import Xid
from gpuledger.devices.sensors import Sensor

from tests.support.hub import EVER


@pytest.fixture
def node(policed):
    policed.configure(usual="")
    node = policed.add("gpu1", gpus=3)
    policed.slurm.begin(1, "alice", (node, 0), busy=1)
    policed.slurm.begin(2, "bob", (node, 1), busy=1)
    policed.go(3)
    return node


def commands(site):
    text = next(iter(site.mailbox.of("admin@example.org").values()))
    return [line.strip() for line in re.findall(r"(?m)^     \S.*", text)]


def show(node, index, values):
    node.changed_readings[node.cards[index].uuid] = lambda reading: reading._replace(faulty=True, slow_values=values)


def test_a_card_that_falls_off_the_bus(policed, node):
    node.xids += [Xid("GPU-gpu1-0", 79), Xid("GPU-gpu1-1", 13)]
    node.changed_readings["GPU-gpu1-0"] = lambda _: None
    policed.go()
    policed.slurm.finish(1, "FAILED")
    policed.go(10)
    policed.restart_hub()
    policed.go(70)
    assert policed.subjects("admin") == ["[gpuledger] gpu1 GPU 0 needs a reboot: Xid 79 (fell off the bus)"]
    text = policed.texts("admin")[0]
    assert "A100, GPU-gpu1-0" in text and "job 1 of alice" in text and "bob" not in text
    assert commands(policed) == [
        "scontrol update nodename=gpu1 state=drain reason='GPU 0 needs a reboot'",
        "ssh gpu1 sudo nvidia-bug-report.sh",
        "squeue --nodelist=gpu1",
        "ssh gpu1 sudo reboot",
        "ssh gpu1 sudo gpuledger doctor",
        "scontrol update nodename=gpu1 state=resume",
    ]
    assert policed.subjects("alice") == ["Your job 1 was hit by a broken GPU"] and not policed.subjects("bob")
    assert "This is not your fault." in policed.texts("alice")[0]

    node.reboot()
    node.changed_readings.clear()
    node.start()
    policed.slurm.begin(3, "bob", (node, 0), busy=1)
    policed.go(3)
    assert [bool(each.closed_at) for each in policed.history.incidents(EVER)] == [True]
    node.changed_readings["GPU-gpu1-0"] = lambda _: None  # for one reading, which must not bring the old Xid back
    policed.go()
    node.changed_readings.clear()
    policed.go(4)
    assert len(policed.mailbox.received) == 2
    node.xids.append(Xid("GPU-gpu1-0", 79))
    policed.go(2)
    assert len(policed.subjects("admin")) == 2 and policed.actions(3) == ["fault"]


def test_several_signs_make_one_mail_and_later_jobs_are_flagged(policed, node):
    node.xids.append(Xid("GPU-gpu1-0", 48))
    policed.go()
    node.xids.append(Xid("GPU-gpu1-0", 95))
    show(node, 0, {(Sensor.RECENT_ECC_ERRORS, "uncorrected"): 2, (Sensor.RECOVERY_ACTION,): 1})
    policed.go(2)
    assert policed.subjects("admin") == ["[gpuledger] gpu1 GPU 0 needs a reset: Xid 48 (double-bit memory error)"]
    assert "Xid 95" in policed.texts("admin")[0]
    assert "ssh gpu1 sudo nvidia-smi --gpu-reset -i GPU-gpu1-0" in commands(policed)
    for jobid in (3, 4):
        policed.slurm.finish(1 if jobid == 3 else 3)
        policed.slurm.begin(jobid, "bob", (node, 0))
        policed.go(2)
    assert policed.actions(3) == policed.actions(4) == ["faulty_card"]
    assert policed.subjects("admin")[1:] == ["[gpuledger] Jobs are placed on gpu1 GPU 0, which has a fault"]
    assert policed.subjects("bob") == ["Your job 3 is on a broken GPU"]


def test_a_free_card_counts_and_a_remedy_that_grows_is_told(policed, node):
    show(node, 2, {(Sensor.RECOVERY_ACTION,): 1})
    policed.go(2)
    show(node, 2, {(Sensor.REMAP_FAILED,): 1})
    policed.go(5)
    assert [subject.split(":")[0][23:] for subject in policed.subjects("admin")] == ["needs a reset", "needs replacing"]
    assert "No job was on it." in policed.texts("admin")[0] and len(policed.mailbox.received) == 2


@pytest.mark.parametrize(("minutes", "mails"), [(2, 0), (7, 1)])
def test_a_card_that_only_fails_to_answer_is_given_time(policed, node, minutes, mails):
    node.changed_readings["GPU-gpu1-2"] = lambda _: None
    policed.go(minutes)
    node.changed_readings.clear()
    policed.go(10)
    assert len(policed.subjects("admin")) == mails


def test_a_fault_during_an_outage_of_the_hub_or_the_mail_is_told_afterwards(policed, node):
    policed.has_hub = False
    node.xids.append(Xid("GPU-gpu1-0", 119))
    policed.go()
    policed.slurm.finish(1, "FAILED")
    policed.go(90)
    policed.slurm.begin(3, "bob", (node, 0), busy=1)
    policed.has_hub, policed.mailbox.replies["admin@example.org"] = True, "451 Later"
    policed.go(3)
    policed.mailbox.replies.clear()
    policed.go(10)
    assert len(policed.subjects("admin")) == 1 and "job 1 of alice" in policed.texts("admin")[0]
    assert not policed.subjects("bob")  # the card had read well for over `xid_window` by then


def test_an_amd_card_with_errors_needs_a_reboot(policed):
    policed.configure(usual="")
    node = policed.add("gpu1")
    node.cards[0] = node.cards[0]._replace(vendor="amd", model="AMD Instinct MI210")
    policed.slurm.begin(1, "alice", (node, 0), busy=1)
    policed.go(3)
    show(node, 0, {(Sensor.RECENT_ECC_ERRORS, "uncorrected"): 1})
    policed.go(5)
    assert policed.subjects("admin") == ["[gpuledger] gpu1 GPU 0 needs a reboot: its memory has uncorrectable errors"]
    assert "ssh gpu1 sudo reboot" in commands(policed) and "nvidia" not in policed.texts("admin")[0]
