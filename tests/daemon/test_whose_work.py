"""From the driver's calls to /metrics. tests/ledger/test_whose_work.py has the finer cases."""

from pytest import approx

from tests.support.node import ALICE, BOB

PODMAN = f"user.slice/user-{ALICE}.slice/user@{ALICE}.service/user.slice/libpod-{'a' * 64}.scope/container"
DOCKER = f"system.slice/docker-{'b' * 64}.scope"


def test_five_kinds_of_work_that_are_not_a_jobs_own_kernels(driver, node, serve):
    own_container, roots_container = driver.cards
    encoding, display, rendering = (driver.add_card() for _ in range(3))
    for gpu in range(4):
        node.slurm_record(10 + gpu, ALICE, str(gpu))
        node.slurm_task(10 + gpu, 100 + gpu, ALICE)
    node.process(200, 165536, PODMAN)
    node.process(201, 0, DOCKER)
    node.process(202, 0, "system.slice/gdm.service", argv=["/usr/lib/xorg/Xorg"])
    node.process(203, BOB, argv=["blender"])
    for card, pid, kind, percent in (
        (own_container, 200, "compute", 90),
        (roots_container, 201, "compute", 90),
        (display, 202, "graphics", 1),
        (rendering, 203, "graphics", 80),
    ):
        card.start(pid, kind=kind, use=percent)
        card.values["load"] = [(0, percent)]
    encoding.start(102, encoder=95)
    encoding.load(95, engine="encoder")

    daemon = serve(config="dormant_after: 1s")
    daemon.when(lambda scrape: scrape.value("job_dormant_seconds_total", jobid=13))
    growth = daemon.watch(2)
    busy = [growth.rate("job_gpu_seconds_total", jobid=job, state="busy") for job in range(10, 14)]
    assert busy == approx([0.9, 0, 0.95, 0], abs=0.03)
    assert [growth.rate("job_dormant_seconds_total", jobid=job) for job in range(10, 14)] == approx([0, 0, 0, 1])
    assert growth.rate("user_gpu_seconds_total", user=BOB) == approx(0.8, abs=0.03)
    assert growth.after.labels("job_gpu_trespass_info", "user") == {("root",)}
