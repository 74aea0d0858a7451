"""Keeps one AMD GPU busy for a known share of the time. It needs ROCm's libamdhip64 and no compiler."""

import ctypes
import ctypes.util
import sys
import time

from tests.gpu.workload import DUTY, HELD_BYTES, PERIOD_SECONDS


def main():
    hip = ctypes.CDLL(ctypes.util.find_library("amdhip64") or "/opt/rocm/lib/libamdhip64.so")

    def call(name, *arguments):
        if status := getattr(hip, name)(*arguments):
            sys.exit(f"{name} failed with HIP error {status}")

    memory = ctypes.c_void_p()
    call("hipMalloc", ctypes.byref(memory), ctypes.c_size_t(HELD_BYTES))
    print("ready", flush=True)
    while True:
        time.sleep(PERIOD_SECONDS - time.monotonic() % PERIOD_SECONDS)
        end = time.monotonic() + DUTY * PERIOD_SECONDS
        while time.monotonic() < end:
            # A fill is a kernel on all compute dies. Several are queued, so that the gaps between them are few.
            for _ in range(4):
                call("hipMemsetAsync", memory, 1, ctypes.c_size_t(HELD_BYTES), None)
            call("hipDeviceSynchronize")


if __name__ == "__main__":
    main()
