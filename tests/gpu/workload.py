"""Keeps one GPU busy for a known share of the time, and sends it known bytes. It needs libcuda and no toolkit."""

import ctypes
import sys
import time

DUTY, PERIOD_SECONDS = 0.4, 0.73
"""With a period of a second, the result would depend on its phase against the daemon's readings."""
HELD_BYTES, SENT_BYTES = 1 << 30, 32 << 20
"""Sent in each period."""
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 %now, %end;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""


def main():
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    device, (context, module, kernel, memory, stream) = ctypes.c_int(), (ctypes.c_void_p() for _ in range(5))
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(HELD_BYTES))
    call("cuModuleLoadData", ctypes.byref(module), SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    # A non-blocking stream lets the copy run beside the kernel, so that it adds no busy time.
    call("cuStreamCreate", ctypes.byref(stream), 1)
    length, sent = ctypes.c_uint64(int(DUTY * PERIOD_SECONDS * 1e9)), bytes(SENT_BYTES)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(length))
    print("ready", flush=True)
    while True:
        time.sleep(PERIOD_SECONDS - time.monotonic() % PERIOD_SECONDS)
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)
        call("cuMemcpyHtoD_v2", memory, sent, ctypes.c_size_t(SENT_BYTES))
        call("cuCtxSynchronize")


if __name__ == "__main__":
    main()
