"""Rebuilds the node that `gpuledger doctor --capture` recorded."""


def check(recording, driver, node, serve):
    """Asserts that the daemon finds the recorded jobs and grants, and returns its scrape."""
    _cards([card for card in recording["cards"] if card.get("vendor") != "amd"], driver)
    for name, text in recording.get("sysfs", {}).items():
        path = node.write(node.proc.with_name("sys") / name, text)
        if path.name == "gpu_metrics":
            path.write_bytes(bytes.fromhex(text))
    for process in recording["processes"]:
        pid, paths = process["pid"], process["cgroups"]
        node.process(pid, process["uid"], "elsewhere", process["argv"], process["environment"], process["parent"])
        node.write(node.proc / f"{pid}/cgroup", "".join(f"0::{path}\n" for path in paths))
    for directory, pids in recording["cgroups"].items():
        node.write(node.cgroups / directory / "cgroup.procs", "".join(f"{pid}\n" for pid in pids))

    # Plain files cannot answer as a kernel or a controller does, so their answers go into mapping files.
    index = {card["uuid"]: number for number, card in enumerate(recording["cards"])}
    for job in recording["jobs"]:
        for uuid, mig in job["granted"] if job["source"] != "environment" else ():
            path = node.etc / "map" / (f"{index[uuid]}.{mig}" if mig else uuid)
            node.write(path, (path.read_text() if path.exists() else "") + f"{job['id']} {job['uid']}\n")

    scrape = serve(config=f"mapping_dirs: [{node.etc}/map]").watch().after
    for job in recording["jobs"]:
        own_id = {} if job["scheduler"] == "none" else {"jobid": job["id"]}
        assert scrape.select("job_info", scheduler=job["scheduler"], **own_id), job
        assert set(map(tuple, job["granted"])) <= scrape.labels("job_gpu_info", "uuid", "mig", **own_id), job
    return scrape


def _cards(cards, driver):
    driver.cards.clear()
    for recorded in cards:
        card = driver.add_card(recorded["minor"])
        busy = recorded["gauges"].get("gpu_utilization_ratio")
        card.values |= {"uuid": recorded["uuid"], "name": recorded["model"]}
        card.values["load"] = [] if busy is None else [(0, round(100 * busy))]
        devices = {"": card}
        if recorded["slices"]:
            made = driver.partition(card, {instance["id"]: instance["slices"] for instance in recorded["instances"]})
            for device, instance in zip(made, recorded["instances"], strict=True):
                device.values["uuid"] = instance["uuids"][0]
                devices[instance["id"]] = device
        for mig, processes in recorded["processes"].items():
            for pid, memory, is_compute, _ in processes or ():
                devices[mig].start(
                    pid, 2**64 - 1 if memory is None else memory, "compute" if is_compute else "graphics"
                )
