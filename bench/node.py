"""The daemon beside nvitop-exporter, at the same time and on the same fake library: cost, and then accuracy."""

import argparse
import compileall
import gzip
import itertools
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.own_network import enter_own_network
from bench.targets import at_most, missed
from scripts.servers import REPOSITORY, free_address, running
from tests.fake_nvml.driver import DRIVER_NOT_LOADED, ENGINES, Driver, build
from tests.support import cost
from tests.support.amd import MI300X, AmdTree
from tests.support.cgroup_files import V2, fill
from tests.support.daemon import Daemon
from tests.support.node import ALICE, SCOPE, Node
from tests.support.scrape import Scrape

SCRAPE_SECONDS = 15
PEER = REPOSITORY / "build/peer/bin/nvitop-exporter"
REST_OF_AN_A100 = {"encoder": (0, 0), "decoder": (0, 0), "megahertz.3": 1275, "field.91": 12}
REST_OF_AN_A100 |= {"pcie_kilobytes.0": 0, "pcie_kilobytes.1": 0}
"""What such a card also answers, among it its 12 NVLinks. A real one blocks for 20 ms on PCIe throughput."""
UNDER_SLURM = {name: text for name, text in V2.items() if name != "io.stat"}
BURSTS = ((2, 1), (5, 1), (15, 5), (30, 3))
"""A period, and the busy seconds in it."""
SHORT_JOBS = (3.3, 5.7, 8.1, 12.4)


class Cost(NamedTuple):
    cpu_percent: float
    mebibytes: float
    scrape_milliseconds: float
    calls_per_second: float
    written_mebibytes_per_minute: float


def scrape(url):
    """As Prometheus asks. Returns the seconds it took, and the text."""
    started = time.perf_counter()
    request = urllib.request.Request(f"{url}/metrics", headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        body = reply.read()
    return time.perf_counter() - started, gzip.decompress(body).decode()


class Bench:
    """Each GPU process is a real one, for the peer, and a Slurm task in a made-up /proc, for us."""

    def __init__(self, stack):
        (REPOSITORY / "build").mkdir(exist_ok=True)  # not /tmp, where writes may not reach a disk
        self.directory = directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=REPOSITORY / "build")))
        self.stack, self.node, self.driver = stack, Node(directory), Driver(build(directory / "lib"), directory)
        self.amd = AmdTree(directory)
        stack.callback(self.amd.close)
        for _ in range(8):
            card = self.driver.add_card()
            card.report_health()
            card.values |= REST_OF_AN_A100

    def start_job(self, number, device, processes=1):
        pids = []
        for _ in range(processes):
            process = self.stack.enter_context(subprocess.Popen(["sleep", "9999"]))
            self.stack.callback(process.kill)
            self.node.slurm_task(number, process.pid, ALICE + number % 8)
            (self.node.proc / f"{process.pid}/io").symlink_to(f"/proc/{process.pid}/io")
            device.start(process.pid, use=20)
            pids.append(process.pid)
        fill(self.node.cgroups / SCOPE / f"job_{number}", UNDER_SLURM)
        return pids

    def ours(self):
        """The pid, the URL and the file that counts its driver calls."""
        self.driver.save()
        environment = self.driver.environment | {"PATH": str(self.node.bin)}
        roots = ["--path.procfs", self.node.proc, "--path.cgroupfs", self.node.cgroups, "--path.sysfs", self.amd.root]
        daemon = Daemon(self.directory, ["serve", "--state-dir", self.directory / "state", *roots], environment)
        self.stack.callback(daemon.start().stop)
        return daemon.process.pid, daemon.url, self.directory / "calls"

    def peer(self):
        calls, (host, port) = self.directory / "peer-calls", free_address().split(":")
        calls.write_bytes(bytes(8))
        environment = os.environ | self.driver.environment | {"FAKE_NVML_CALLS": str(calls)}
        url, command = f"http://{host}:{port}", [PEER, "--hostname=node", "--port", port]
        return self.stack.enter_context(running(command, self.directory / "peer.log", url, environment)).pid, url, calls


@contextmanager
def bench():
    with ExitStack() as stack:
        yield Bench(stack)


def measure(exporters, seconds):
    def counters(pid, calls):
        called = int.from_bytes(calls.read_bytes(), "little") if calls else math.nan  # only the fake library counts
        return cost.cpu_seconds(pid), called, cost.written_bytes(pid)

    time.sleep(30)
    for _, url, _ in exporters:
        scrape(url)
    started, before = time.monotonic(), [counters(pid, calls) for pid, _, calls in exporters]
    times = [[] for _ in exporters]
    for _ in range(seconds // SCRAPE_SECONDS):
        for own, (_, url, _) in zip(times, exporters, strict=True):
            time.sleep(SCRAPE_SECONDS / len(exporters))
            own.append(scrape(url)[0])
    elapsed = time.monotonic() - started
    for (pid, _, calls), earlier, own in zip(exporters, before, times, strict=True):
        cpu, called, written = ((now - then) / elapsed for now, then in zip(counters(pid, calls), earlier, strict=True))
        yield Cost(100 * cpu, cost.pss_mebibytes(pid), 1000 * median(own), called, 60 * written / 2**20)


def show(name, measured):
    print(f"{name}:", ", ".join(f"{key} {value:.3g}" for key, value in measured._asdict().items()), flush=True)


def usual_load(setup):
    """Returns each card's pids."""
    pids = []
    for number, card in enumerate(setup.driver.cards):
        card.load(80, period=3, on=2)
        setup.node.slurm_record(number + 1, ALICE + (number + 1) % 8, number)
        pids.append(setup.start_job(number + 1, card, processes=4))
    return pids


def costs(seconds):
    with bench() as usual, bench() as crowded, bench() as scraped:
        for setup in (usual, crowded, scraped):
            usual_load(setup)
        for pid in range(5_000_000, 5_020_000):
            crowded.node.write(crowded.node.proc / f"{pid}/status", "Name:\tother\nPPid:\t2\nUid:\t0\t0\t0\t0\n")
        # Alone first, since several daemons share pages, which would flatter the memory.
        first = usual.ours()
        ours, peer = measure([first, usual.peer()], seconds)
        hammered, done = scraped.ours(), threading.Event()
        for _ in range(20):
            threading.Thread(target=lambda: [scrape(hammered[1]) for _ in iter(lambda: done.wait(1), True)]).start()
        again, among_many, under_scrapers = measure([first, crowded.ours(), hammered], seconds // 2)
        done.set()
        time.sleep(1)
    show("gpuledger", ours)
    show("nvitop-exporter", peer)
    at_most("CPU, as a share of the peer's", ours.cpu_percent / peer.cpu_percent, 1 / 8)
    at_most("memory", ours.mebibytes, 45, " MiB")
    at_most("scrape time, as a share of the peer's", ours.scrape_milliseconds / peer.scrape_milliseconds, 1 / 2)
    at_most("disk writes a minute", ours.written_mebibytes_per_minute, 1, " MiB")
    print(f"CPU with 20,000 unrelated processes: {among_many.cpu_percent / again.cpu_percent:.2f} times as much")
    at_most("driver calls with 20 scrapers, against one", under_scrapers.calls_per_second / again.calls_per_second, 1.1)


def real_costs(seconds):
    """Each call burns the time that was published for a real card."""
    for name in ("working", "idle"):
        with bench() as setup:
            usual_load(setup)
            for card in setup.driver.cards:
                card.load(80 if name == "working" else 0)
                for engine in ENGINES:
                    card.load(0, engine=engine)
            setup.driver.cost_as_real()
            ours, peer = measure([setup.ours(), setup.peer()], seconds)
        show(f"gpuledger, {name} jobs and a real driver's costs", ours)
        show("nvitop-exporter, the same", peer)
        at_most(f"CPU with {name} jobs, as a share of the peer's", ours.cpu_percent / peer.cpu_percent, 1 / 4)
        at_most(f"CPU with {name} jobs, of one core", ours.cpu_percent, 2, "%")


def churn(seconds):
    """Every 10 s a job ends and another starts on its card, and every 5 s a process of some job is replaced."""
    with bench() as setup:
        jobs = {card_number: (card_number + 1, pids) for card_number, pids in enumerate(usual_load(setup))}
        exporters, done = [setup.ours(), setup.peer()], threading.Event()

        def change():
            for turn in itertools.takewhile(lambda _: not done.wait(5), itertools.count()):
                card, (job, pids) = setup.driver.cards[turn % 8], jobs[turn % 8]
                card.end(pids[0])
                setup.node.end(pids.pop(0))
                pids += setup.start_job(job, card)
                if turn % 2:
                    number = (turn // 2 + 4) % 8
                    card, (job, pids) = setup.driver.cards[number], jobs[number]
                    for pid in pids:
                        card.end(pid)
                    setup.node.end_slurm_job(job, *pids)
                    setup.node.slurm_record(job + 8, ALICE + job % 8, number)
                    jobs[number] = job + 8, setup.start_job(job + 8, card, processes=4)
                setup.driver.save()

        changing = threading.Thread(target=change)
        changing.start()
        ours, peer = measure(exporters, seconds)
        done.set()
        changing.join()
    show("gpuledger, with jobs and processes coming and going", ours)
    show("nvitop-exporter, the same", peer)
    at_most("CPU with those changes, as a share of the peer's", ours.cpu_percent / peer.cpu_percent, 1 / 6)


class Partition(NamedTuple):
    tree: AmdTree
    gpu_id: int

    def start(self, pid, use):
        """Unconfined, which is the worst case: it has a file for each of the 64 partitions."""
        self.tree.start(pid, {self.gpu_id: 1 << 30}, queues=[self.gpu_id] * 4)


def partitioned_amd(setup):
    setup.driver.fail(DRIVER_NOT_LOADED)
    setup.node.driver_file = "/dev/kfd"
    cards = [setup.amd.add_card(bus, MI300X, partitions=8) for bus in range(1, 9)]
    for number, gpu_id in enumerate(gpu_id for card in cards for gpu_id in card.gpu_ids):
        setup.start_job(number + 1, Partition(setup.amd, gpu_id), processes=5)
    for card in cards:
        card.load = [50] * 8
    setup.amd.run(pause=0.25)


def tenfold(seconds):
    with bench() as setup, bench() as amd:
        partitioned_amd(amd)
        instances = [
            i for card in setup.driver.cards for i in setup.driver.partition(card, dict.fromkeys(range(7, 14), 1))
        ]
        for card in setup.driver.cards:
            card.monitor(any=50)
        for number, instance in enumerate(instances):
            instance.monitor(any=50)
            setup.start_job(number + 1, instance, processes=5 + (number < 40))
        exporters = setup.ours(), setup.peer(), amd.ours()
        ours, peer, on_amd = measure(exporters, seconds)
        held = len(Scrape(scrape(exporters[2][1])[1]).select("job_gpu_info"))
    show("gpuledger, 56 MIG instances and 320 processes", ours)
    show("nvitop-exporter, the same", peer)
    show(f"gpuledger, {held} partitions of eight MI300X and 320 processes", on_amd)
    at_most("CPU on 64 partitions, against 56 MIG instances", on_amd.cpu_percent / ours.cpu_percent, 1)
    at_most("memory on 64 partitions, against 56 MIG instances", on_amd.mebibytes / ours.mebibytes, 1)


def accuracy(seconds):
    """The peer's figure is its utilization gauge at each scrape, times the time between scrapes."""
    with bench() as setup:
        (_, our_url, _), (_, peer_url, _) = setup.ours(), setup.peer()
        cards, plan, truth = setup.driver.cards, [], {}
        for gpu, (period, on) in enumerate(BURSTS):
            plan.append((1, seconds, gpu, (100, period, on)))
        for gpu, length in enumerate(SHORT_JOBS, len(BURSTS)):
            starts = (1 + turn * (length + 4) for turn in range(int(seconds // (length + 4))))
            plan += [(start, length, gpu, (100,)) for start in starts]
        events = [(at, "scrape", 0) for at in range(8, seconds + SCRAPE_SECONDS, SCRAPE_SECONDS)]
        for job, (start, length, _, load) in enumerate(plan, 1):
            events += [(start, "start", job), (start + length, "end", job)]
            truth[job] = length * (load[2] / load[1] if load[1:] else 1)
        began, holders, summed = time.monotonic(), {}, Counter()
        for at, event, job in sorted(events):
            time.sleep(max(0, began + at - time.monotonic()))
            _, _, gpu, load = plan[job - 1]
            if event == "start":
                holders[gpu] = job, setup.start_job(job, cards[gpu])
                cards[gpu].load(*load)
            elif event == "end":
                cards[gpu].load(0)
                cards[gpu].end(holders[gpu][1][0])
                setup.node.end_slurm_job(job, *holders.pop(gpu)[1])
            else:
                gauges = Scrape(scrape(peer_url)[1])
                for held, (holder, _) in holders.items():
                    summed[holder] += SCRAPE_SECONDS * gauges.value("gpu_utilization_Percentage", index=held) / 100
            setup.driver.save()
        time.sleep(3)
        books = Scrape(scrape(our_url)[1])
    booked = {job: books.total("job_gpu_seconds_total", jobid=job, state="busy") for job in truth}
    bursty, short = list(truth)[: len(BURSTS)], list(truth)[len(BURSTS) :]
    ours, peers = (
        (max(100 * abs(found[j] / truth[j] - 1) for j in bursty), max(abs(found[j] - truth[j]) for j in short))
        for found in (booked, summed)
    )
    print(f"The peer's gauges, summed: worst errors {peers[0]:.0f}% (bursty) and {peers[1]:.1f} s (short)")
    at_most(f"worst error in busy seconds, {len(bursty)} bursty jobs", ours[0], 1, "%")
    at_most(f"worst error in busy seconds, {len(short)} short jobs", ours[1], 1, " s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="of each measurement; a multiple of 30")
    parser.add_argument("--only", choices=["costs", "churn", "real_costs", "tenfold", "accuracy"])
    options = parser.parse_args()
    enter_own_network("bench.node")
    compileall.compile_dir(REPOSITORY / "exporter", quiet=1)  # as pip and the packages do, and as the peer is
    for part in (costs, churn, real_costs, tenfold, accuracy):
        if options.only in (None, part.__name__):
            part(options.seconds)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
