"""Watches a card through plain pynvml, sharing no code with the daemon, and prints what it saw as JSON."""

import json
import sys
import time
from statistics import mean

import pynvml as nvml


def optional(function, *arguments):
    try:
        return function(*arguments)
    except nvml.NVMLError:
        return None


def gpm_sample(card):
    if not optional(lambda: nvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice):
        return None
    sample = nvml.nvmlGpmSampleAlloc()
    nvml.nvmlGpmSampleGet(card, sample)
    return sample


def gpm_metric(metric, first, second):
    request = nvml.c_nvmlGpmMetricsGet_t(version=nvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=1)
    request.sample1, request.sample2, request.metrics[0].metricId = first, second, metric
    nvml.nvmlGpmMetricsGet(request)
    return request.metrics[0].value if request.metrics[0].nvmlReturn == nvml.NVML_SUCCESS else None


def watch(uuid, seconds):
    nvml.nvmlInit()
    cards = (nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount()))
    card = next(card for card in cards if nvml.nvmlDeviceGetUUID(card) == uuid)

    def counters():
        return optional(gpm_sample, card), optional(nvml.nvmlDeviceGetTotalEnergyConsumption, card), time.monotonic()

    (first, energy_before, start), milliwatts = counters(), []
    while time.monotonic() < start + seconds:
        milliwatts.append(optional(nvml.nvmlDeviceGetPowerUsage, card))
        time.sleep(0.07)
    second, energy_after, end = counters()

    sm, pcie = (
        optional(gpm_metric, metric, first, second) if first and second else None
        for metric in (nvml.NVML_GPM_METRIC_SM_UTIL, nvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC)
    )
    _, samples = optional(nvml.nvmlDeviceGetSamples, card, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0) or (None, [])
    return {
        "pids": [process.pid for process in optional(nvml.nvmlDeviceGetComputeRunningProcesses, card) or ()],
        "counted_watts": (energy_after - energy_before) / 1000 / (end - start) if energy_before and energy_after else 0,
        "polled_watts": 0 if None in milliwatts else mean(milliwatts) / 1000,
        "sm_ratio": None if sm is None else sm / 100,
        "has_pcie": pcie is not None,
        "sample_age": time.time() - max(sample.timeStamp for sample in samples) / 1e6 if samples else None,
    }


if __name__ == "__main__":
    print(json.dumps(watch(sys.argv[1], float(sys.argv[2]))))
