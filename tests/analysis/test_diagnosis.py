"""The diagnosis of jobs whose records are made up here."""

import random
from typing import NamedTuple

import pytest
from gpuledger.analysis.job_summary import JobSummary
from gpuledger.history.records import DeviceInfo, Fault, HostRecord, UsageRecord
from gpuledger.inputs.times import Clock
from gpuledger.settings.site import SiteSettings
from pytest import approx

GIB, START, NAME = 1 << 30, 1_700_000_100, ("7", "alice", "")
CLOCK = Clock.in_zone("UTC")
V1 = {"cpu_pressure": None, "memory_pressure": None, "io_pressure": None, "blocked": 0}
GAUGES = {"cores": 8, "memory_bytes": 4 * GIB, "memory_peak_bytes": 4 * GIB, "memory_limit_bytes": 16 * GIB}


class Load(NamedTuple):
    """Shares of the time, but for `sm`, `traffic` and the last three, which are shares of the busy time."""

    busy: float
    power: float = 0.7
    traffic: float = 0.4
    sm: float = 0
    stuck: float = 0
    overheated: float = 0
    braked: float = 0


class Books:
    def __init__(self, step=300, scheduler="slurm"):
        self.step, self.scheduler, self.now, self.run_started = step, scheduler, START, START
        self.uses, self.hosts, self.faults = [], [], []

    def phase(self, seconds, *loads, others=None, **host):
        """`loads` are those of node n1, with `host` as rates. `others` has both for more nodes."""
        for _ in range(round(seconds / self.step)):
            for node, (own, rates) in ({"n1": (loads, host)} | (others or {})).items():
                self.uses += (self._use(node, gpu, load) for gpu, load in enumerate(own))
                self.hosts += [self._host(node, rates)] if rates else []
            self.now += self.step
        return self

    def requeue(self):
        self.now = self.run_started = self.now + 3600
        return self

    def _use(self, node, gpu, load):
        load = load if isinstance(load, Load) else Load(load)
        busy, about = load.busy * self.step, ("lab", "main", "train.py", "H100", self.scheduler, "")
        return UsageRecord(
            *(*NAME, *about, node, f"{node}-{gpu}", "", "device-filter", self.now, self.now + self.step),
            *(busy, self.step - busy, 0, 0, load.power * 400 * self.step, load.traffic * busy, GIB),
            run_started=self.run_started,
            sm_active=load.sm * busy,
            **{name: getattr(load, name) * busy for name in ("stuck", "overheated", "braked")},
        )

    def _host(self, node, rates):
        rates = dict.fromkeys(("cpu_pressure", "memory_pressure", "io_pressure", "oom_kills"), 0) | GAUGES | rates
        levels = (*GAUGES, "oom_kills")
        amounts = {name: rate if name in levels or rate is None else rate * self.step for name, rate in rates.items()}
        return HostRecord(NAME, node, self.now, self.now + self.step, **amounts)

    def document(self):
        devices = {(u.uuid, ""): DeviceInfo(u.node, int(u.uuid[-1]), u.uuid, u.model, 80 * GIB, 400) for u in self.uses}
        return JobSummary(self.uses, devices, SiteSettings(), CLOCK).document(self.faults, False, self.hosts)

    def costs(self):
        return {cause["kind"]: round(cause["cost_gpu_hours"], 2) for cause in self.document()["diagnosis"]}


FULL = {"memory_bytes": 15.5 * GIB, "memory_peak_bytes": 15.5 * GIB}
HOURS = {
    "healthy": ([0.9], {"cpu": 8, "io_pressure": 0.5}, {}),
    "all cores": ([0.35], {"cpu": 7.8}, {"all_cores_busy": 0.65}),
    "all cores, and some reading": ([0.35], {"cpu": 7.8, "io_pressure": 0.3}, {"all_cores_busy": 0.65}),
    "its only core": ([0.35], {"cpu": 1, "cores": 1}, {"all_cores_busy": 0.65}),
    "cores that others use": ([0.35], {"cpu": 3, "cpu_pressure": 0.7}, {"all_cores_busy": 0.65}),
    "one core": ([0.35], {"cpu": 1}, {"one_core_busy": 0.65}),
    "one worker": ([0.35], {"cpu": 1.35}, {"one_core_busy": 0.65}),
    "one core a rank": ([0.5] * 4, {"cpu": 4}, {"one_core_busy": 2}),
    "some cores": ([0.35], {"cpu": 3.3}, {"unknown": 0.65}),
    "a core that only spins": ([0.75], {"cpu": 0.8}, {"unknown": 0.25}),
    "cores that only spin": ([0.5] * 4, {"cpu": 2, "cores": 2}, {"unknown": 2}),
    "storage": ([0.3], {"cpu": 0.4, "io_pressure": 0.75}, {"storage": 0.7}),
    "storage in part": ([0.3], {"cpu": 0.4, "io_pressure": 0.3}, {"storage": 0.3, "unknown": 0.4}),
    "storage on v1": ([0.3], V1 | {"cpu": 0.4, "blocked": 0.7}, {"storage": 0.7}),
    "memory": ([0.3], {"cpu": 0.4, "io_pressure": 0.7, "memory_pressure": 0.6}, {"memory_short": 0.7}),
    "memory on v1": ([0.3], V1 | FULL | {"cpu": 0.4, "blocked": 0.7}, {"memory_short": 0.7}),
    "memory that is full and enough": ([0.3], FULL | {"cpu": 1}, {"one_core_busy": 0.7}),
    "asleep": ([0], {"cpu": 0}, {"nothing_running": 1}),
    "on the CPU alone": ([0], {"cpu": 8}, {"unused_gpus": 1}),
    "one of four": ([0.9, 0, 0, 0], {"cpu": 1}, {"unused_gpus": 3}),
    "heat": ([Load(1, overheated=0.2)], {"cpu": 1}, {"overheated": 0.2}),
    "heat and brake at once": ([Load(1, overheated=0.7, braked=1)], {}, {"overheated": 0.7, "power_brake": 0.3}),
    "small kernels": ([Load(1, sm=0.1)], {}, {"small_kernels": 0.9}),
    "full kernels at low power": ([Load(1, power=0.3, traffic=0.05, sm=0.8)], {}, {}),
    "faint before Hopper": ([Load(1, power=0.3, traffic=0.05)], {}, {"small_kernels": 0.7}),
    "stuck": ([Load(1, power=0.2, traffic=0, stuck=0.5)], {"cpu": 1}, {"stuck": 0.5}),
    "stuck in older books": ([Load(1, power=0.2, traffic=0)], {}, {"stuck": 0.5}),
    "ranks that wait on the host": ([1, 0.5, 0.5, 0.5], {"cpu": 4, "cores": 4}, {"straggler": 1.5}),
    "no host": ([0.35], {}, {"unknown": 0.65}),
}


@pytest.mark.parametrize("case", HOURS)
def test_the_causes_of_an_hour(case):
    loads, host, costs = HOURS[case]
    assert list(Books().phase(3600, *loads, **host).costs().items()) == list(costs.items())


@pytest.mark.parametrize("case", [case for case in HOURS if "stuck" not in case])
def test_ten_seconds_in_one_stretch_have_the_same_causes(case):
    loads, host, costs = HOURS[case]
    assert list(Books(step=10).phase(10, *loads, **host).costs()) == list(costs)


def test_each_phase_has_its_own_cause_and_the_costliest_comes_first():
    books = Books().phase(3600, 0, cpu=0.2, io_pressure=1).phase(7200, 0.9, cpu=8).phase(3600, 0.5, cpu=1)
    books.phase(7200, 0, cpu=0)
    assert list(books.costs().items()) == [("nothing_running", 2), ("storage", 1), ("one_core_busy", 0.5)]


def test_a_small_cause_does_not_lead_a_job_whose_loss_is_mostly_unexplained():
    first, second = Books().phase(600, 0, cpu=0).phase(6600, 0.2, cpu=3).document()["diagnosis"]
    assert (first["text"], second["kind"]) == ("Much of its idle time has no known cause.", "nothing_running")


def test_a_short_start_up_is_no_alarm():
    assert Books().phase(600, 0, cpu=1).phase(6600, 0.97, cpu=3).costs() == {}


def test_a_quiet_end_within_one_stretch():
    books = Books(step=30).phase(30, 0.3, cpu=0.35)
    books.uses[-1] = books.uses[-1]._replace(quiet=20)
    assert list(books.costs()) == ["nothing_running"]


def test_each_node_is_judged_by_its_own_host():
    books = Books().phase(3600, 0.4, cpu=0.4, io_pressure=0.6, others={"n2": ([0.4], {"cpu": 0.4})})
    job = books.document()
    assert books.costs() == {"storage": 0.6, "unknown": 0.6}
    assert " on n1," in job["diagnosis"][0]["evidence"] and " on n2," in job["diagnosis"][1]["evidence"]
    assert (job["host"]["cores"], job["host"]["cores_busy"], job["host"]["storage_wait"]) == approx((16, 0.8, 0.3))


def test_each_run_is_judged_by_its_own_host_and_a_kill_comes_first():
    books = Books().phase(3300, 0.9, cpu=2).phase(300, 0.9, cpu=2, oom_kills=1).requeue().phase(3600, 0.2, cpu=8)
    killed, starved = books.document()["diagnosis"]
    assert (killed["kind"], killed["cost_gpu_hours"], killed["evidence"][:6]) == ("out_of_memory", 0, "Run 1:")
    assert "--mem=24G" in killed["advice"] and "--cpus-per-gpu=16" in starved["advice"]
    assert (starved["cost_gpu_hours"], starved["evidence"][:6]) == (approx(0.8), "Run 2:")


def test_a_kill_or_a_fault_is_charged_with_the_hang_that_follows():
    killed = Books().phase(3300, 0.9, cpu=2).phase(300, 0.9, cpu=2, oom_kills=1).phase(3600, 0, cpu=0)
    assert killed.costs() == {"out_of_memory": 1}
    survived = Books().phase(300, 0.9, cpu=2, oom_kills=1).phase(3300, 0.9, cpu=2).phase(3600, 0, cpu=0)
    assert survived.costs() == {"out_of_memory": 0, "nothing_running": 1}
    broken = Books().phase(3600, 0.9, 0.9, cpu=2).phase(3600, 0, 0, cpu=0)
    broken.faults = [Fault(NAME, "n1-1", 79), Fault(NAME, "n1-0", 13)]
    assert broken.costs() == {"hardware_fault": 2}
    assert broken.document()["diagnosis"][0]["evidence"] == "The driver reported Xid 79 (fell off the bus) on n1 GPU 1."


@pytest.mark.parametrize(
    "loads",
    [
        [Load(1), Load(0.5)],
        [Load(0.5, traffic=0.4), Load(1, traffic=0.2)],
        [Load(0.5, traffic=0), Load(1, traffic=0), Load(1, traffic=0)],
        [Load(1, sm=0.9), Load(1, sm=0.25), Load(1, sm=0.25)],
    ],
)
def test_the_straggler_is_the_gpu_that_the_others_wait_for(loads):
    (cause,) = Books().phase(3600, *loads, cpu=len(loads)).document()["diagnosis"]
    assert cause["text"].endswith("a straggler: n1 GPU 0.")


def test_one_gpu_with_less_to_do_does_not_make_stragglers_of_the_rest():
    (cause,) = Books().phase(3600, 0.9, 0.9, 0.3, 0.9, cpu=10, cores=32).document()["diagnosis"]
    assert cause["text"].startswith("Its work was uneven: n1 GPU 2 ") and cause["cost_gpu_hours"] == approx(0.6)


def test_a_dormant_notebook_is_not_told_to_profile_its_steps():
    books = Books().phase(600, 0.9, cpu=1).phase(3000, 0, cpu=0.4)
    books.uses[5:] = [use._replace(dormant=use.idle) for use in books.uses[5:]]
    (cause,) = books.document()["diagnosis"]
    assert cause["kind"] == "unknown" and "dormant" in cause["advice"]


def test_an_unknown_cause_says_what_was_not_measured():
    (blind,) = Books().phase(3600, 0.35).document()["diagnosis"]
    assert "Not measured: the CPU, memory and storage of n1;" in blind["evidence"]
    (old,) = Books().phase(3600, 0.35, cpu=0.4, **V1).document()["diagnosis"]
    assert "0.4 of its 8 cores" in old["evidence"] and "waits for a core; waits for memory" in old["evidence"]


def test_work_under_another_name_and_unmeasured_time_are_not_blamed():
    books = Books().phase(3600, 0, cpu=0)
    assert _with(books, other_work_at=books.now).costs() == {}
    assert _with(books, other_work_at=None, idle=0, unmeasured=300).costs() == {}


def _with(books, **fields):
    books.uses = [use._replace(**fields) for use in books.uses]
    return books


def test_only_slurm_gets_slurms_flags():
    (cause,) = Books(scheduler="none").phase(3600, 0.3, cpu=8).document()["diagnosis"]
    assert "--" not in cause["advice"]


def test_no_more_is_attributed_than_was_lost():
    for seed in range(150):
        draw = random.Random(seed)
        books, gpus = Books(step=draw.choice([1, 300])), draw.randint(1, 4)

        def share(draw=draw):
            return draw.choice([0, 0, 1, draw.random()])

        for _ in range(draw.randint(1, 5)):
            loads = [Load(*(share() for _ in Load._fields)) for _ in range(gpus)]
            waits = {name: draw.choice([None, share()]) for name in (*V1, "oom_kills", "cores")}
            books.phase(books.step * draw.randint(1, 3), *loads, cpu=draw.choice([None, 9 * share()]), **waits)
            if draw.random() < 0.2:
                books.requeue()
        books.faults = [Fault(NAME, "n1-0", 48)] * (draw.random() < 0.2)
        job = books.document()
        idle_kinds = set(books.costs()) - {"stuck", "overheated", "power_brake", "small_kernels", "straggler"}
        costs = {cause["kind"]: cause["cost_gpu_hours"] for cause in job["diagnosis"]}
        assert sum(costs[kind] for kind in idle_kinds) <= sum(use.idle for use in books.uses) / 3600 + 1e-9
        assert sum(costs.values()) <= job["allocated_hours"] + 1e-9 and min(costs.values(), default=0) >= 0
        assert costs or job["idle_hours"] <= 0.2 * job["allocated_hours"] + 1e-9
