"""What the kernel counts in a job's cgroup, as plain files."""

from tests.support.node import Node

MIB = 1 << 20
PRESSURE = "some avg10=1.00 avg60=0.50 avg300=0.10 total={}\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1\n"
V2 = {
    "cpu.stat": "usage_usec 123000000\nuser_usec 100000000\n",
    "cpuset.cpus.effective": "0-2,8\n",
    "cpu.max": "max 100000\n",
    "memory.current": f"{900 * MIB}\n",
    "memory.peak": f"{1000 * MIB}\n",
    "memory.max": f"{1000 * MIB}\n",
    "memory.stat": f"anon {200 * MIB}\nfile {700 * MIB}\nshmem {100 * MIB}\nfile_mapped 5\n",
    "memory.events": "low 0\nhigh 0\nmax 77\noom 3\noom_kill 2\noom_group_kill 0\n",
    "io.stat": "8:0 rbytes=100 wbytes=20 rios=1 wios=1\n8:16 rbytes=1000 wbytes=200 rios=1 wios=1\n",
    **{f"{name}.pressure": PRESSURE.format(n * 10**6) for n, name in enumerate(("cpu", "memory", "io"), 1)},
}


def fill(directory, files):
    for name, text in files.items():
        Node.write(directory / name, text)
    return str(directory)
