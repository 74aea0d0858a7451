"""Who a process and its user are, and what they are called."""

import pwd
import shutil
import threading
import time

import pytest
from gpuledger.common.text import MAX_LABEL_LENGTH, identifier
from gpuledger.jobs import users

from tests.support.node import ALICE, BOB, LOGIN
from tests.support.waiting import until

CONTAINER = "c0ffee" + "1" * 58


class Directory:
    def __init__(self):
        self.names = {ALICE: "alice"}
        self.answers = threading.Event()

    def look_up(self, uid):
        self.answers.wait()
        return pwd.struct_passwd((self.names[uid], *[""] * 6))


@pytest.fixture
def directory(monkeypatch):
    directory = Directory()
    monkeypatch.setattr(pwd, "getpwuid", directory.look_up)
    yield directory
    directory.answers.set()


@pytest.fixture(params=["scheduled", "unscheduled"])
def users_booked(request, node, sampler):
    node.slurm_task(11, 100, ALICE, gpus="0") if request.param == "scheduled" else node.process(100, ALICE)
    sampler.on_gpu = {100: 0}
    return lambda times=1: [running.job.user for running in sampler.take(times).jobs.values()]


def test_a_job_waits_for_a_slow_name_and_its_gpu_is_not_free_meanwhile(directory, sampler, users_booked):
    assert users_booked(30) == []
    assert (sampler.take().unnamed, sampler.take().settling) == ({(sampler.uuids[0], "")}, True)
    directory.answers.set()
    assert until(users_booked) == ["alice"]


def test_a_job_booked_under_a_number_gets_the_name_when_it_comes(directory, users_booked, monkeypatch):
    monkeypatch.setattr(users, "WAIT_SECONDS", 0)
    assert users_booked(30) == [str(ALICE)]
    directory.answers.set()
    until(lambda: users_booked() == ["alice"])


def test_a_look_up_that_failed_is_tried_again(directory, users_booked, monkeypatch):
    monkeypatch.setattr(users, "_FIRST_RETRY_SECONDS", 0.1)
    directory.names.clear()
    directory.answers.set()
    assert until(users_booked) == [str(ALICE)]
    directory.names[ALICE] = "alice"
    until(lambda: users_booked(10) == ["alice"])


def test_the_last_good_name_outlasts_a_refresh_that_fails_or_hangs(directory, monkeypatch):
    monkeypatch.setattr(users, "_REFRESH_SECONDS", 0)
    names = users.UserNames()
    directory.answers.set()
    until(lambda: names.name(ALICE) == "alice")
    for trouble in (directory.names.clear, directory.answers.clear):
        trouble()
        time.sleep(0.01)
        assert (names.name(ALICE), names.is_awaited(ALICE)) == ("alice", False)
    directory.names[ALICE] = "alison"
    directory.answers.set()
    until(lambda: names.name(ALICE) == "alison")


def test_identifiers_stay_distinct_and_fit_a_label():
    texts = ["a" * 96, "a" * 97, "a" * 96 + "b", "a?", "a\n", "a\t", "a\udcff"]
    labels = [identifier(text) for text in texts]
    assert len(set(labels)) == len(texts)
    assert all(label.isprintable() and len(label) <= MAX_LABEL_LENGTH for label in labels)
    assert (labels[0], [identifier(label) for label in labels]) == (texts[0], labels)


def test_two_pods_whose_names_differ_after_96_characters(node, sampler):
    for number in (1, 2):
        (node.etc / f"var/log/pods/ml_{'x' * 100}-{number}_{number}0000000").mkdir(parents=True)
        node.process(number + 100, ALICE, f"kubepods/pod{number}0000000/c")
    sampler.on_gpu = {101: 0, 102: 1}
    assert len(set(sampler.take().owners.values())) == 2


@pytest.mark.parametrize(
    ("cgroup", "uid", "uid_map", "job"),
    [
        (f"system.slice/docker-{CONTAINER}.scope", ALICE, "0 0 4294967295", ("docker-c0ffee111111", ALICE)),
        (f"system.slice/docker-{CONTAINER}.scope", 231572, "0 231072 65536", ("docker-c0ffee111111", 0)),
        (f"user.slice/user-{BOB}.slice/libpod-{CONTAINER}.scope", 100500, "1 100000 999", ("podman-c0ffee111111", BOB)),
        (LOGIN, 100500, f"0 {ALICE} 1\n1 100000 65536", ("pid-100-7-0b007000", ALICE)),
        ("lxc.payload.web/init.scope", 1001000, "0 1000000 1000000000", ("lxc-web", 0)),
        ("lxc.payload/web", BOB, f"0 1000000 1000\n1000 {BOB} 1", ("lxc-web", BOB)),
        (f"lxc/web/docker/{CONTAINER}", 0, "0 0 4294967295", ("lxc-web", 0)),
    ],
)
def test_a_uid_that_exists_only_in_a_container_stands_for_a_real_user(node, sampler, cgroup, uid, uid_map, job):
    node.process(100, uid, cgroup)
    node.write(node.proc / "100/uid_map", uid_map)
    sampler.on_gpu = {100: 0}
    sample = sampler.take()
    assert (sample.owners, sample.jobs[job].job.scheduler) == ({100: job}, "none")


@pytest.mark.parametrize("job", ["11", "pid-100-7-0b007000"])
def test_a_threads_id_stands_for_its_process_even_after_the_thread(node, sampler, job):
    node.slurm_task(11, 100, ALICE) if job == "11" else node.process(100, ALICE)
    node.thread(105, 100)
    sampler.on_gpu = {105: 0}
    assert sampler.take().owners == {105: (job, ALICE)}
    shutil.rmtree(node.proc / "105")
    node.process(105, BOB)  # which has got the number since
    sample = sampler.take(130)
    assert sample.owners == {105: (job, ALICE)}
    assert "pid-namespace" not in sample.blind_spots


@pytest.mark.parametrize(("namespace", "blind"), [(4026531836, False), (4026532999, True)])
def test_outside_the_hosts_pid_namespace_an_empty_list_proves_nothing(node, serve, namespace, blind):
    (node.proc / "self/ns").mkdir(parents=True)
    (node.proc / "self/ns/pid").symlink_to(f"pid:[{namespace}]")
    assert bool(serve().scrape().select("blind_spot_info", kind="pid-namespace")) == blind
