"""A training loop whose work on the host is real. Its GPU step only takes time, which it adds up in a file.

Whoever plays the driver reads that file, so the GPU is as busy as this program manages to keep it.
"""

import argparse
import mmap
import os
import random
import select
import struct
import time
import zlib

PROGRESS = struct.Struct("qd")
"""The process that has the GPU, and the seconds for which it has kept it busy."""
MIB = 1 << 20


def prepare(options, disk, draw):
    """One batch."""
    for _ in range(options.reads):
        size = options.read_kib << 10
        os.pread(disk, size, options.from_mib * MIB + size * draw.randrange(options.data_mib * MIB // size))
    done, sample = time.process_time() + options.prepare, draw.randbytes(4096)
    while time.process_time() < done:
        zlib.compress(sample)
    time.sleep(options.remote)


def batches(options, leaks):
    disk = os.open(options.disk, os.O_RDONLY) if options.reads else None
    if disk is not None:
        os.posix_fadvise(disk, 0, 0, os.POSIX_FADV_RANDOM)
    draw, kept, began = random.Random(), [], time.monotonic()
    while True:
        prepare(options, disk, draw)
        if leaks and options.leak_mib and time.monotonic() - began > options.leak_after:
            kept.append(b"x" * (options.leak_mib * MIB))
        yield


def from_workers(options):
    """Each worker is a few batches ahead at most. The loop ends when one dies, as under a DataLoader."""
    channels = {}
    for number in range(options.workers):
        (ready, has_one), (may_go_on, taken) = os.pipe(), os.pipe()
        if not os.fork():
            for descriptor in (taken, *channels.values()):
                os.close(descriptor)
            for _ in batches(options, leaks=number == 0):
                if not os.read(may_go_on, 1):
                    os._exit(0)
                os.write(has_one, b".")
        os.close(has_one)
        os.write(taken, b"....")
        channels[ready] = taken
    while True:
        for ready in select.select(channels, [], [])[0]:
            if not os.read(ready, 1):
                raise SystemExit("a worker died")
            os.write(channels[ready], b".")
            yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("progress")
    parser.add_argument("--disk", default="/dev/vda")
    for name in ("seconds", "step", "prepare", "remote", "leak-after", "hang"):
        parser.add_argument(f"--{name}", type=float, default=0)
    for name in ("workers", "spin", "reads", "read-kib", "data-mib", "from-mib", "hold-mib", "leak-mib"):
        parser.add_argument(f"--{name}", type=int, default=0)
    options = parser.parse_args()
    held = b"x" * (options.hold_mib * MIB)
    with open(options.progress, "r+b") as file:
        progress = mmap.mmap(file.fileno(), PROGRESS.size)
    busy, end = 0.0, time.monotonic() + options.seconds
    PROGRESS.pack_into(progress, 0, os.getpid(), busy)
    for _ in from_workers(options) if options.workers else batches(options, leaks=True):
        began = time.monotonic()
        if began > end:
            break
        while options.spin and time.monotonic() < began + options.step:  # as CUDA waits by default
            pass
        time.sleep(max(0, began + options.step - time.monotonic()))
        busy += options.step
        PROGRESS.pack_into(progress, 0, os.getpid(), busy)
    time.sleep(options.hang)
    del held


if __name__ == "__main__":
    main()
