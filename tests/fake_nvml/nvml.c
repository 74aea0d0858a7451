/* A stand-in for libnvidia-ml.so.1. A reading that the scenario lacks is NOT_SUPPORTED. */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <libgen.h>
#include <nvml.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/prctl.h>

#include "scenario.h"

enum { SAMPLE_PERIOD = 166667, SAMPLES_KEPT = 71, PCIE_SPAN = 20000 };

static int initialised, marker = -1, counted_at_start;

/* The driver's version, with 580.82.07 as 580082. */
static int version(void) {
    int major = 0, minor = 0;
    sscanf(text(SYSTEM, "driver") ?: "", "%d.%d", &major, &minor);
    return major * 1000 + minor;
}

/* A card in MIG mode keeps some readings from a caller who lacks the mig/monitor capability. */
static int lacks_monitor(int id) { return number(id, "mig_mode") && text(SYSTEM, "no_mig_monitor"); }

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
    /* A missing `device_file` is made by a setuid helper, which no-new-privileges defeats. */
    const char *file = text(SYSTEM, "device_file");
    if (file && access(file, F_OK)) {
        if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)) return NVML_ERROR_DRIVER_NOT_LOADED;
        close(creat(file, 0666));
    }
    if (!initialised) {
        block(number(SYSTEM, "start_microseconds"));
        counted_at_start = number(SYSTEM, "count");
    }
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
    *count = text(id, "fixed_count") ? counted_at_start : number(id, "count");
    return NVML_SUCCESS;
}

/* Each process spends `open_microseconds` on each card, one card at a time. With `open_blocks`, all calls wait. */
static void bring_up(int id) {
    static char is_up[MAX_DEVICES], is_opening;
    if (is_up[id] || !text(id, "open_microseconds")) return;
    while (is_opening) block(10000);
    is_opening = 1;
    if (text(SYSTEM, "open_blocks")) usleep(number(id, "open_microseconds"));
    else block(number(id, "open_microseconds"));
    is_opening = 0;
    is_up[id] = !text(id, "open_fails");
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    {
        ENTER(SYSTEM);
        const char *card = numbered(id, "card", index);
        if (!card) return NVML_ERROR_INVALID_ARGUMENT;
        *device = (nvmlDevice_t)word(card, 0);
    }
    ENTER(*device);
    bring_up(id);
    return text(id, "open_fails") ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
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

/* `memory TOTAL USED [RESERVED]`. Only a driver that knows the reserve has the second version. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device); NEED(value, text(id, "memory"));
    if (lacks_monitor(id)) return NVML_ERROR_NO_PERMISSION;
    memory->total = word(value, 0);
    memory->used = word(value, 1) + word(value, 2);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device); NEED(value, text(id, "memory"));
    if (lacks_monitor(id)) return NVML_ERROR_NO_PERMISSION;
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

/* `energy MILLIJOULES AT`, growing from then on with the power, or with `true_milliwatts` where that reads wrong. */
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    ENTER(device); NEED(value, text(id, "energy"));
    long long age = microseconds(CLOCK_REALTIME) - word(value, 1);
    *energy = word(value, 0) + number(id, text(id, "true_milliwatts") ? "true_milliwatts" : "milliwatts") * age / 1000000;
    return NVML_SUCCESS;
}

/* Activity: `load SINCE PERCENT [PERIOD ON]`, oldest first. With a period it is a square wave.
   `load.ENGINE` is the same for another engine, by the number of its samples' type. */

static double load_between(int id, const char *key, long long from, long long to) {
    double sum = 0;
    EACH(line, id, key) {
        Line *later = next(line->next, key);
        long long since = word(line->value, 0), until = later ? word(later->value, 0) : to;
        long long start = (from > since ? from : since) - since, end = (to < until ? to : until) - since;
        if (end <= start) continue;
        long long period = word(line->value, 2) ?: 1, on = word(line->value, 3) ?: 1;
#define ON_BEFORE(t) ((t) / period * on + ((t) % period < on ? (t) % period : on))
        sum += (double)word(line->value, 1) * (ON_BEFORE(end) - ON_BEFORE(start));
    }
    return sum / (to - from);
}

static long long sample_period(int id) { return number(id, "sample_microseconds") ?: SAMPLE_PERIOD; }

static long long last_tick(int id) { return microseconds(CLOCK_REALTIME) / sample_period(id); }

static unsigned sample(int id, const char *key, long long tick) {
    return load_between(id, key, (tick - 1) * sample_period(id), tick * sample_period(id)) + 0.5;
}

/* What a card adds to Unix time. Its stamps count from `stamps_from`, and come `stamp_drift` later in each call. */
static long long stamp_offset(int id) {
    static long long drift[MAX_DEVICES];
    return (drift[id] += number(id, "stamp_drift")) - number(id, "stamps_from");
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device); NEED(value, text(id, "load"));
    rates->gpu = sample(id, "load", last_tick(id));
    rates->memory = number(id, "memory_load");
    return NVML_SUCCESS;
}

/* `KEY PERCENT PERIOD` is the reading of an engine that keeps no samples. */
#define ENGINE(function, key, load) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *percent, unsigned *period) { \
        ENTER(device); NEED(value, text(id, key) ?: text(id, load)); \
        *percent = text(id, key) ? word(value, 0) : sample(id, load, last_tick(id)); \
        *period = text(id, key) ? word(value, 1) : sample_period(id); return NVML_SUCCESS; }
ENGINE(nvmlDeviceGetEncoderUtilization, "encoder", "load.3")
ENGINE(nvmlDeviceGetDecoderUtilization, "decoder", "load.4")
#ifndef OLD_DRIVER
ENGINE(nvmlDeviceGetJpgUtilization, "jpeg", "load.8")
ENGINE(nvmlDeviceGetOfaUtilization, "optical_flow", "load.9")
#endif

/* With `empty_when_idle`, a card keeps no samples while all of the last two seconds' are 0. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long since,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples) {
    char key[32] = "load";
    if (type != NVML_GPU_UTILIZATION_SAMPLES) snprintf(key, sizeof key, "load.%d", type);
    ENTER(device); NEED(value, text(id, key));
    long long period = sample_period(id), offset = stamp_offset(id);
    long long last = last_tick(id), first = ((long long)since - offset) / period + 1;
    if (first <= last - SAMPLES_KEPT) first = last - SAMPLES_KEPT + 1;
    if (first > last) return NVML_ERROR_NOT_FOUND;
    if (text(id, "empty_when_idle") && !load_between(id, key, last * period - 2000000, last * period))
        return NVML_ERROR_NOT_FOUND;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples || *count > last - first + 1) *count = last - first + 1;
    for (unsigned i = 0; samples && i < *count; i++)
        samples[i] = (nvmlSample_t){(first + i) * period + offset, {.uiVal = sample(id, key, first + i)}};
    return NVML_SUCCESS;
}

/* Processes: `compute PID BYTES`, and the same for `graphics` and `mps`. `hides_processes` lists none, as the open
   kernel module does for a caller in another pid namespace. */

#ifdef LONG_ROWS
typedef struct { nvmlProcessInfo_t info; unsigned long long protected_memory; } ProcessRow;
#else
typedef struct { nvmlProcessInfo_t info; } ProcessRow;
#endif

/* Only that they are exported matters. */
#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device, nvmlConfComputeMemSizeInfo_t *sizes) {
    return NVML_ERROR_NOT_SUPPORTED;
}
#ifndef LONG_ROWS
nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, nvmlProcessDetailList_t *list) {
    return NVML_ERROR_NOT_SUPPORTED;
}
#endif
#endif

static nvmlReturn_t list_processes(int id, const char *kind, unsigned *count, ProcessRow *rows) {
    if (lacks_monitor(id)) return NVML_ERROR_NO_PERMISSION;
    unsigned found = 0, room = *count;
    /* A card lists its instances' processes too. */
    for (int index = 0, source = id; source && !text(SYSTEM, "hides_processes"); index++) {
        unsigned instance = text(source, "instance_id") ? number(source, "instance_id") : ~0u;
        EACH(line, source, kind) {
            if (found < room) rows[found] = (ProcessRow){{word(line->value, 0), word(line->value, 1), instance, ~0u}};
            found++;
        }
        source = text(id, "mig_mode") ? word(numbered(id, "instance", index) ?: "0", 0) : 0;
    }
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESSES(function, type, kind) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *count, type *rows) { \
        ENTER(device); return list_processes(id, kind, count, (ProcessRow *)rows); }
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v2, nvmlProcessInfo_v2_t, "compute")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlProcessInfo_v2_t, "graphics")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlProcessInfo_v2_t, "mps")
#ifndef OLD_DRIVER
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t, "compute")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t, "graphics")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t, "mps")
#endif

/* `use PID KERNELS [ENCODER DECODER JPEG OPTICAL_FLOW]`, in percent. */
#define LIST_USE(rows, count, since, ...) \
    NEED(value, text(id, "load")); \
    unsigned long long stamp = microseconds(CLOCK_REALTIME) + stamp_offset(id); \
    unsigned found = 0, room = rows ? count : 0; \
    EACH(line, id, "use") { \
        if (found < room) \
            rows[found] = (typeof(*rows)){.pid = word(line->value, 0), .timeStamp = stamp, \
                .smUtil = word(line->value, 1), .encUtil = word(line->value, 2), .decUtil = word(line->value, 3), \
                __VA_ARGS__}; \
        found += stamp > since; \
    } \
    count = found; \
    return !found ? NVML_ERROR_NOT_FOUND : found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *rows,
                                             unsigned *count, unsigned long long since) {
    ENTER(device); LIST_USE(rows, *count, since);
}

#if !defined OLD_DRIVER && !defined LONG_ROWS
nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *request) {
    ENTER(device);
    if (request->version != nvmlProcessesUtilizationInfo_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    LIST_USE(request->procUtilArray, request->processSamplesCount, request->lastSeenTimeStamp,
             .jpgUtil = word(line->value, 4), .ofaUtil = word(line->value, 5));
}
#endif

/* Health */

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t direction, unsigned *kilobytes) {
    ENTER(device); NEED(value, numbered(id, "pcie_kilobytes", direction));
    *kilobytes = word(value, 0);
    if (text(SYSTEM, "cost")) block(PCIE_SPAN);
    return NVML_SUCCESS;
}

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

/* `field.ID VALUE [GROWTH_A_SECOND]`, numbered as in the newest driver. */
static const char *field_value(int id, unsigned field) {
    if ((field == 197 || field == 198) && version() < 555000) return NULL;
    if (version() < 580082) {
        if (field >= 269 && field <= 271) return version() < 575000 ? NULL : text(id, "power_smoothing");
        if (field >= 251 && field <= 253 && version() >= 575000) field += 18;
    }
    return numbered(id, "field", field);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(device);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        const char *value = field_value(id, field->fieldId);
        field->nvmlReturn = value ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        if (value)
            field->value.ullVal = word(value, 0) + (unsigned long long)(word(value, 1) * 1e-6 * microseconds(CLOCK_MONOTONIC));
        if (field->fieldId == 197 || field->fieldId == 198) field->value.ullVal &= 0xFFFFFFFF;
        if (value && field->fieldId == NVML_FI_DEV_MEMORY_TEMP) spend("memory_temperature");
    }
    return NVML_SUCCESS;
}

/* Events: `xid AT DATA [INSTANCE [TYPE]]`. Those from before a card was registered are lost. */

static long long delivered[MAX_DEVICES];
static unsigned long long registered[MAX_DEVICES];

static unsigned long long supported_events(void) {
    unsigned long long since_565 = nvmlEventTypeGpuUnavailableError | nvmlEventTypeGpuRecoveryAction;
    return nvmlEventTypeXidCriticalError | (version() >= 565000 ? since_565 : 0);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(SYSTEM);
    *set = (nvmlEventSet_t)delivered;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
    ENTER(device);
    *types = supported_events();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(device);
    if (types & ~supported_events()) return NVML_ERROR_NOT_SUPPORTED;
    registered[id] |= types;
    if (!delivered[id]) delivered[id] = microseconds(CLOCK_REALTIME);
    return NVML_SUCCESS;
}

static int next_xid(nvmlEventData_t *event) {
    for (long id = 0; id < MAX_DEVICES; id++) {
        if (!delivered[id]) continue;
        EACH(line, id, "xid") {
            unsigned long long instance = word(line->value, 2), type = word(line->value, 3) ?: nvmlEventTypeXidCriticalError;
            if (word(line->value, 0) <= delivered[id]) continue;
            delivered[id] = word(line->value, 0);
            if (!(type & registered[id]) || (instance && lacks_monitor(id))) continue;
            *event = (nvmlEventData_t){(nvmlDevice_t)id, type, word(line->value, 1), instance ?: ~0u, ~0u};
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
    if (lacks_monitor(id)) return NVML_ERROR_NO_PERMISSION;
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
        if (text(SYSTEM, "gpm_metrics") && metric->metricId >= number(SYSTEM, "gpm_metrics"))
            return NVML_ERROR_INVALID_ARGUMENT;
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
    /* `unseen CODE` is the answer for an instance whose device files the caller cannot open. */
    if (!value) return NVML_ERROR_NOT_FOUND;
    if (number(word(value, 0), "unseen")) return number(word(value, 0), "unseen");
    *instance = (nvmlDevice_t)word(value, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    ENTER(device); NEED(value, text(id, "slices"));
    attributes->gpuInstanceSliceCount = attributes->computeInstanceSliceCount = word(value, 0);
    return NVML_SUCCESS;
}
