"""The daemon on a real, otherwise idle AMD card. The card's text files are the witness, since it reads the table."""

import os
import pwd
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from tests.gpu.verdicts import Verdict, dropped
from tests.gpu.workload import DUTY, HELD_BYTES
from tests.support.scrape import Growth


def examine(daemon, seconds, sysfs="/sys"):
    """Verdicts by name, on the GPU or partition that the workload has."""
    user, before = pwd.getpwuid(os.getuid()).pw_name, daemon.watch(2, settle=1).after
    held = before.labels("job_gpu_info", "uuid", "mig", user=user)
    if len(held) != 1:
        return {"process": Verdict(False, f"{user} holds {len(held)} devices, and the workload has one")}
    ((uuid, mig),) = held
    ((address, model),) = before.labels("gpu_info", "bus_id", "model", uuid=uuid)
    watts = _poll_watts(Path(sysfs, "bus/pci/devices", address), seconds)
    growth = Growth(before, daemon.scrape())
    own = {"user": user, "uuid": uuid, "mig": mig}
    busy = growth("job_gpu_seconds_total", state="busy", **own) / growth("job_gpu_seconds_total", **own)
    size = growth.after.value("job_memory_used_bytes", **own)
    spots = sorted(kind for (kind,) in growth.after.labels("blind_spot_info", "kind"))
    return {
        "work": Verdict(
            abs(busy - DUTY) <= 0.06, f"of a load of {DUTY:.0%} on {model} {mig}, {busy:.1%} went to {user}"
        ),
        "sums": Verdict(not {"spot-readings", "partition-activity"} & set(spots), f"blind spots: {spots or 'none'}"),
        "memory": memory(size, model),
        "energy": energy(growth.rate("gpu_energy_joules_total", uuid=uuid), watts, model),
        "dropped readings": dropped(growth.after),
    }


def _poll_watts(device, seconds):
    files, end, seen = [*device.glob("hwmon/*/power1_average"), *device.glob("hwmon/*/power1_input")], time.time(), []
    while time.time() < end + seconds:
        for path in files:
            with suppress(OSError, ValueError):
                seen.append(int(path.read_text()) / 1e6)
        time.sleep(0.05)
    return fmean(seen) if seen else 0


def memory(size, model):
    if "MI300A" in model:
        return Verdict(None, "the driver counts none on this model")
    return Verdict(HELD_BYTES <= (size or 0) <= 2 * HELD_BYTES, f"{size} bytes, of which it asked for {HELD_BYTES}")


def energy(booked, polled, model):
    if not polled:
        return Verdict(None, "this die has no sensor of its own")
    own = polled / 2 if "MI250" in model else polled
    return Verdict(abs(booked / own - 1) <= 0.15, f"{booked:.1f} W booked, and {own:.1f} W by polling")
