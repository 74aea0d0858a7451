/* A stand-in for libnvidia-ml.so.1. A reading that the scenario lacks is NOT_SUPPORTED. */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <libgen.h>
#include <nvml.h>
#include <poll.h>
#include <sys/inotify.h>

#include "scenario.h"

enum { SAMPLE_PERIOD = 166667, SAMPLES_KEPT = 71 };

static int initialised, marker = -1;

#define ID(handle) ((int)(long)(handle))
#define ENTER_EARLY(id) \
    int failure __attribute__((cleanup(leave))) = enter(id, __func__); \
    if (failure) return failure
#define ENTER(handle) \
    int id = ID(handle); \
    ENTER_EARLY(id); \
    if (!initialised) return NVML_ERROR_UNINITIALIZED; \
    if (!lines[id]) return NVML_ERROR_INVALID_ARGUMENT
#define NEED(value, lookup) \
    const char *value = lookup; \
    if (!value) return NVML_ERROR_NOT_SUPPORTED
#define NUMBER(function, type, key) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        ENTER(device); NEED(value, text(id, key)); *out = word(value, 0); return NVML_SUCCESS; }
#define NUMBERED(function, selector, key) \
    nvmlReturn_t function(nvmlDevice_t device, selector which, unsigned *out) { \
        ENTER(device); NEED(value, numbered(id, key, which)); *out = word(value, 0); return NVML_SUCCESS; }
#define PAIR(function, type, key) \
    nvmlReturn_t function(nvmlDevice_t device, type *first, type *second) { \
        ENTER(device); NEED(value, text(id, key)); \
        *first = word(value, 0); *second = word(value, 1); return NVML_SUCCESS; }
#define STRING(function, key) \
    nvmlReturn_t function(nvmlDevice_t device, char *out, unsigned size) { \
        ENTER(device); NEED(value, text(id, key)); snprintf(out, size, "%s", value); return NVML_SUCCESS; }

/* Start and identity */

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    ENTER_EARLY(SYSTEM);
    /* As the real library keeps /dev/nvidiactl open. */
    if (marker < 0 && text(SYSTEM, "marker")) marker = open(text(SYSTEM, "marker"), O_RDONLY);
    initialised = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    close(marker);
    marker = -1;
    initialised = 0;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return "Fake Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) {
    ENTER(SYSTEM); NEED(value, text(id, "driver"));
    snprintf(out, size, "%s", value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(SYSTEM);
    *count = word(text(id, "count"), 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    {
        ENTER(SYSTEM);
        const char *card = numbered(id, "card", index);
        if (!card) return NVML_ERROR_INVALID_ARGUMENT;
        *device = (nvmlDevice_t)word(card, 0);
    }
    ENTER(*device);
    return NVML_SUCCESS;
}

STRING(nvmlDeviceGetUUID, "uuid")
STRING(nvmlDeviceGetName, "name")
STRING(nvmlDeviceGetSerial, "serial")
NUMBER(nvmlDeviceGetIndex, unsigned, "index")
NUMBER(nvmlDeviceGetMinorNumber, unsigned, "minor")

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(device); NEED(value, text(id, "bus_id"));
    snprintf(pci->busId, sizeof pci->busId, "%s", value);
    pci->pciDeviceId = word(text(id, "pci_id") ?: "0", 0);
    return NVML_SUCCESS;
}

/* Sensors */

NUMBER(nvmlDeviceGetPowerUsage, unsigned, "milliwatts")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "limit_milliwatts")
NUMBER(nvmlDeviceGetPowerManagementLimit, unsigned, "limit_milliwatts")
NUMBER(nvmlDeviceGetNumGpuCores, unsigned, "cores")
NUMBER(nvmlDeviceGetFanSpeed, unsigned, "fan")
NUMBERED(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, "celsius")
NUMBERED(nvmlDeviceGetTemperatureThreshold, nvmlTemperatureThresholds_t, "celsius_limit")
NUMBERED(nvmlDeviceGetClockInfo, nvmlClockType_t, "megahertz")
NUMBERED(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, "max_megahertz")
PAIR(nvmlDeviceGetEncoderUtilization, unsigned, "encoder")
PAIR(nvmlDeviceGetDecoderUtilization, unsigned, "decoder")

/* `memory TOTAL USED [RESERVED]`. Only a driver that knows the reserve has the second version. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device); NEED(value, text(id, "memory"));
    memory->total = word(value, 0);
    memory->used = word(value, 1) + word(value, 2);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device); NEED(value, text(id, "memory"));
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (strchr(value, ' ') == strrchr(value, ' ')) return NVML_ERROR_FUNCTION_NOT_FOUND;
    memory->total = word(value, 0);
    memory->used = word(value, 1);
    memory->reserved = word(value, 2);
    memory->free = memory->total - memory->used - memory->reserved;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *memory) {
    ENTER(device); NEED(value, text(id, "bar1"));
    *memory = (nvmlBAR1Memory_t){word(value, 0), word(value, 0) - word(value, 1), word(value, 1)};
    return NVML_SUCCESS;
}

/* `energy MILLIJOULES AT`, growing from then on with the power. */
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    ENTER(device); NEED(value, text(id, "energy"));
    long long age = microseconds(CLOCK_REALTIME) - word(value, 1);
    *energy = word(value, 0) + word(text(id, "milliwatts") ?: "0", 0) * age / 1000000;
    return NVML_SUCCESS;
}

/* Activity: `load SINCE PERCENT [PERIOD ON]`, oldest first. With a period it is a square wave. */

static double load_between(int id, long long from, long long to) {
    double sum = 0;
    EACH(line, id, "load") {
        Line *later = next(line->next, "load");
        long long since = word(line->value, 0), until = later ? word(later->value, 0) : to;
        long long start = (from > since ? from : since) - since, end = (to < until ? to : until) - since;
        if (end <= start) continue;
        long long period = word(line->value, 2) ?: 1, on = word(line->value, 3) ?: 1;
#define ON_BEFORE(t) ((t) / period * on + ((t) % period < on ? (t) % period : on))
        sum += (double)word(line->value, 1) * (ON_BEFORE(end) - ON_BEFORE(start));
    }
    return sum / (to - from);
}

static unsigned sample(int id, long long tick) {
    return load_between(id, (tick - 1) * SAMPLE_PERIOD, tick * SAMPLE_PERIOD) + 0.5;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device); NEED(value, text(id, "load"));
    rates->gpu = sample(id, microseconds(CLOCK_REALTIME) / SAMPLE_PERIOD);
    rates->memory = word(text(id, "memory_load") ?: "0", 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long since,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples) {
    ENTER(device); NEED(value, type == NVML_GPU_UTILIZATION_SAMPLES ? text(id, "load") : NULL);
    long long last = microseconds(CLOCK_REALTIME) / SAMPLE_PERIOD, first = since / SAMPLE_PERIOD + 1;
    if (first <= last - SAMPLES_KEPT) first = last - SAMPLES_KEPT + 1;
    if (first > last) return NVML_ERROR_NOT_FOUND;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples || *count > last - first + 1) *count = last - first + 1;
    for (unsigned i = 0; samples && i < *count; i++)
        samples[i] = (nvmlSample_t){(first + i) * SAMPLE_PERIOD, {.uiVal = sample(id, first + i)}};
    return NVML_SUCCESS;
}

/* Processes: `compute PID BYTES`, and the same for `graphics` and `mps`; `use PID PERCENT`. */

static nvmlReturn_t list_processes(int id, const char *kind, unsigned *count, nvmlProcessInfo_t *rows) {
    unsigned found = 0, room = *count;
    EACH(line, id, kind) {
        if (found < room) rows[found] = (nvmlProcessInfo_t){word(line->value, 0), word(line->value, 1), ~0u, ~0u};
        found++;
    }
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESSES(function, type, kind) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *count, type *rows) { \
        ENTER(device); return list_processes(id, kind, count, (nvmlProcessInfo_t *)rows); }
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v2, nvmlProcessInfo_v2_t, "compute")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlProcessInfo_v2_t, "graphics")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlProcessInfo_v2_t, "mps")
#ifndef OLD_DRIVER
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t, "compute")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t, "graphics")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t, "mps")
#endif

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *rows,
                                             unsigned *count, unsigned long long since) {
    ENTER(device); NEED(value, text(id, "load"));
    unsigned found = 0, room = rows ? *count : 0;
    EACH(line, id, "use") {
        if (found < room)
            rows[found] = (nvmlProcessUtilizationSample_t){
                word(line->value, 0), microseconds(CLOCK_REALTIME), word(line->value, 1)};
        found++;
    }
    *count = found;
    return !found ? NVML_ERROR_NOT_FOUND : found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Health */

NUMBERED(nvmlDeviceGetPcieThroughput, nvmlPcieUtilCounter_t, "pcie_kilobytes")
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "link_width")
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "max_link_width")
PAIR(nvmlDeviceGetEccMode, nvmlEnableState_t, "ecc_mode")
#ifdef OLD_DRIVER
NUMBER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "throttle")
#else
NUMBER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "throttle")
#endif

/* `ecc.KIND SINCE_RESET LIFETIME` */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t scope,
                                         unsigned long long *count) {
    ENTER(device); NEED(value, numbered(id, "ecc", kind));
    *count = word(value, scope);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    ENTER(device); NEED(value, text(id, "remapped"));
    *corrected = word(value, 0), *uncorrected = word(value, 1), *pending = word(value, 2), *failed = word(value, 3);
    return NVML_SUCCESS;
}

/* `field.ID VALUE [GROWTH_A_SECOND]` */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(device);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        const char *value = numbered(id, "field", field->fieldId);
        field->nvmlReturn = value ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        if (value)
            field->value.ullVal = word(value, 0) + (unsigned long long)(word(value, 1) * 1e-6 * microseconds(CLOCK_MONOTONIC));
    }
    return NVML_SUCCESS;
}

/* Xids: `xid AT CODE [INSTANCE]`. Those from before a card was registered are lost. */

static long long delivered[MAX_DEVICES];

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(SYSTEM);
    *set = (nvmlEventSet_t)delivered;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(device);
    if (types & nvmlEventTypeXidCriticalError && !delivered[id]) delivered[id] = microseconds(CLOCK_REALTIME);
    return NVML_SUCCESS;
}

static int next_xid(nvmlEventData_t *event) {
    for (long id = 0; id < MAX_DEVICES; id++) {
        if (!delivered[id]) continue;
        EACH(line, id, "xid") {
            if (word(line->value, 0) <= delivered[id]) continue;
            delivered[id] = word(line->value, 0);
            *event = (nvmlEventData_t){(nvmlDevice_t)id, nvmlEventTypeXidCriticalError, word(line->value, 1),
                                       word(line->value, 2) ?: ~0u, ~0u};
            return 1;
        }
    }
    return 0;
}

/* Sleeps until the scenario is saved again, as the real one sleeps in poll(2). */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    static struct pollfd saved = {-1, POLLIN};
    char buffer[4096];
    if (saved.fd < 0) {
        saved.fd = inotify_init1(IN_CLOEXEC);
        inotify_add_watch(saved.fd, dirname(strcpy(buffer, getenv("FAKE_NVML_SCENARIO"))), IN_MOVED_TO);
    }
    do {
        usleep(RELOAD_MICROSECONDS);
        ENTER(SYSTEM);
        if (next_xid(event)) return NVML_SUCCESS;
    } while (poll(&saved, 1, milliseconds) > 0 && read(saved.fd, buffer, sizeof buffer) > 0);
    return NVML_ERROR_TIMEOUT;
}

/* GPM: `gpm.METRIC VALUE`, on a card or an instance. */

struct nvmlGpmSample_st { int device; long long taken; };

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ENTER(device);
    support->isSupportedDevice = text(id, "has_gpm") != NULL;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    ENTER(device);
    *sample = (struct nvmlGpmSample_st){id, microseconds(CLOCK_MONOTONIC)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance_id, nvmlGpmSample_t sample) {
    ENTER(device);
    const char *instance;
    for (int index = 0; (instance = numbered(id, "instance", index)); index++) {
        *sample = (struct nvmlGpmSample_st){word(instance, 0), microseconds(CLOCK_MONOTONIC)};
        if (word(text(sample->device, "instance_id"), 0) == instance_id) return NVML_SUCCESS;
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    ENTER(request->sample2->device);
    if (request->sample2->taken <= request->sample1->taken) return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlGpmMetric_t *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        const char *value = numbered(id, "gpm", metric->metricId);
        metric->nvmlReturn = value ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = value ? atof(value) : 0;
    }
    return NVML_SUCCESS;
}

/* MIG */

NUMBER(nvmlDeviceGetMaxMigDeviceCount, unsigned, "max_slices")
NUMBER(nvmlDeviceGetGpuInstanceId, unsigned, "instance_id")
NUMBER(nvmlDeviceGetComputeInstanceId, unsigned, "compute_id")
PAIR(nvmlDeviceGetMigMode, unsigned, "mig_mode")

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    ENTER(device);
    const char *value = numbered(id, "instance", index);
    if (!value) return NVML_ERROR_NOT_FOUND;
    *instance = (nvmlDevice_t)word(value, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    ENTER(device); NEED(value, text(id, "slices"));
    attributes->gpuInstanceSliceCount = attributes->computeInstanceSliceCount = word(value, 0);
    return NVML_SUCCESS;
}
