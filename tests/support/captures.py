"""nvidia-smi's recordings of real cards, as devices of the fake library."""

import re
from xml.etree import ElementTree

MIB = 1 << 20


def _name(text):
    return re.sub(r"\W+", "_", text.strip().lower())


def _tree(text):
    """The indented form of `nvidia-smi -q`, as the elements of its XML form."""
    root = ElementTree.Element("log")
    path = [(-1, root)]
    for line in filter(str.strip, text.splitlines()):
        key, _, value = line.partition(" : ")
        depth = len(key) - len(key.lstrip())
        while path[-1][0] >= depth:
            path.pop()
        element = ElementTree.SubElement(path[-1][1], "gpu" if re.match(r"GPU \w+:", line) else _name(key))
        element.text = value.strip()
        path.append((depth, element))
    return root


def logs(data):
    for path in sorted(data.glob("smi-telegraf/*.xml")):
        yield path.name, ElementTree.parse(path).getroot()
    for path in sorted(data.glob("smi-gpud/*.txt")):
        yield path.name, _tree(path.read_text())
    for path in sorted(data.glob("smi-exporter/*.txt")):
        for phase, text in re.findall(r"# (\w+) :: query \(-q\)\n.*?\n#{80}\n(.*?)\n#{80}", path.read_text(), re.S):
            yield f"{path.name} {phase}", _tree(text)


def number(element, *paths):
    """The first of the paths that holds a number; None where the recording says N/A."""
    matches = (re.match(r"\d+(\.\d+)?\b", element.findtext(path) or "") for path in paths)
    return next((float(match[0]) for match in matches if match), None)


def figures(gpu):
    power = [f"{group}/" for group in ("power_readings", "gpu_power_readings")]
    return {
        "utilization": number(gpu, "utilization/gpu_util", "utilization/gpu"),
        "bandwidth": number(gpu, "utilization/memory_util", "utilization/memory"),
        **{part: number(gpu, f"fb_memory_usage/{part}") for part in ("total", "used", "reserved")},
        "watts": number(gpu, *(group + name for group in power for name in ("power_draw", "average_power_draw"))),
        "limit": number(gpu, *(g + name for g in power for name in ("enforced_power_limit", "current_power_limit"))),
        "celsius": number(gpu, "temperature/gpu_temp", "temperature/gpu_current_temp"),
        "fan": number(gpu, "fan_speed"),
        "graphics": number(gpu, "clocks/graphics_clock", "clocks/graphics"),
        "sm": number(gpu, "clocks/sm_clock", "clocks/sm"),
        "memory": number(gpu, "clocks/mem_clock", "clocks/memory"),
    }


def instances(gpu):
    """Each MIG instance's id, slices, and total and used MiB."""
    for device in gpu.iter("mig_device"):
        memory = [number(device, f"fb_memory_usage/{p}", f"shared_fb_memory_usage/{p}") for p in ("total", "used")]
        multiprocessors = number(device, "device_attributes/shared/multiprocessor_count")
        yield int(number(device, "gpu_instance_id")), int(multiprocessors) // 14 - (multiprocessors == 60), *memory


def process_mebibytes(gpu):
    return [number(used, ".") for tag in ("used_memory", "used_gpu_memory") for used in gpu.iter(tag)]


def add_card(driver, gpu):
    found = figures(gpu)

    def whole(name, factor=1):
        return None if found[name] is None else round(found[name] * factor)

    memory = tuple(whole(part, MIB) for part in ("total", "used", "reserved") if found[part] is not None)
    card = driver.add_bare_card(
        {
            "uuid": f"GPU-{len(driver.cards)}",  # those in the recordings are masked, and repeat
            "name": gpu.findtext("product_name"),
            "memory": memory or None,
            "load": [] if found["utilization"] is None else [(0, whole("utilization"))],
            "memory_load": whole("bandwidth"),
            "milliwatts": whole("watts", 1000),
            "limit_milliwatts": whole("limit", 1000),
            "celsius.0": whole("celsius"),
            "fan": whole("fan"),
            **{f"megahertz.{i}": whole(clock) for i, clock in enumerate(("graphics", "sm", "memory"))},
        }
    )
    device = card
    if layout := list(instances(gpu)):
        made = driver.partition(card, {instance_id: slices for instance_id, slices, _, _ in layout})
        for device, (_, _, total, used) in zip(made, layout, strict=True):
            device.values["memory"] = (int(total * MIB), int(used * MIB), 0)
    for pid, mebibytes in enumerate(process_mebibytes(gpu), 9000):
        device.start(pid, 2**64 - 1 if mebibytes is None else int(mebibytes * MIB))
    return card
