/* The scenario file, which Python rewrites while the library runs: lines of `DEVICE KEY VALUE...`. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SYSTEM = 0, MAX_DEVICES = 1024, HANG = -1, CRASH = -2, RELOAD_MICROSECONDS = 5000 };

typedef struct Line { char *key, *value; struct Line *next; } Line;

static Line *lines[MAX_DEVICES], *storage;
static char *content;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static long long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void parse(size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += content[i] == '\n';
    free(storage);
    Line *line = storage = calloc(count + 1, sizeof(Line)), **ends[MAX_DEVICES];
    for (int device = 0; device < MAX_DEVICES; device++) *(ends[device] = &lines[device]) = NULL;
    for (char *rest = content, *text; (text = strsep(&rest, "\n")) && *text; line++) {
        int device = atoi(strsep(&text, " "));
        line->key = strsep(&text, " ");
        line->value = text;
        *ends[device] = line;
        ends[device] = &line->next;
    }
}

static void reload(void) {
    static long long checked;
    static struct stat loaded;
    long long now = microseconds(CLOCK_MONOTONIC);
    if (now - checked < RELOAD_MICROSECONDS) return;
    checked = now;
    struct stat current;
    int file = open(getenv("FAKE_NVML_SCENARIO"), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    fstat(file, &current);
    if (current.st_ino != loaded.st_ino || memcmp(&current.st_mtim, &loaded.st_mtim, sizeof loaded.st_mtim)) {
        loaded = current;
        free(content);
        content = calloc(current.st_size + 1, 1);
        if (read(file, content, current.st_size) < 0) abort();
        parse(current.st_size);
    }
    close(file);
}

static Line *next(Line *line, const char *key) {
    while (line && strcmp(line->key, key)) line = line->next;
    return line;
}

#define EACH(line, device, key) for (Line *line = next(lines[device], key); line; line = next(line->next, key))

static const char *text(int device, const char *key) {
    Line *line = next(lines[device], key);
    return line ? line->value : NULL;
}

static const char *numbered(int device, const char *key, int number) {
    char full[64];
    snprintf(full, sizeof full, "%s.%d", key, number);
    return text(device, full);
}

static unsigned long long word(const char *value, int position) {
    char *end = (char *)value;
    unsigned long long found = 0;
    for (int i = 0; i <= position; i++) found = strtoull(end, &end, 10);
    return found;
}

static unsigned long long number(int device, const char *key) { return word(text(device, key) ?: "0", 0); }

static void count_call(void) {
    static unsigned long long *calls;
    const char *path = calls ? NULL : getenv("FAKE_NVML_CALLS");
    if (path) {
        int file = open(path, O_RDWR | O_CLOEXEC);
        calls = mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    if (calls) __sync_fetch_and_add(calls, 1);
}

/* `fault CODE FUNCTION` makes calls fail, hang or crash; the function may be `*`. */
static int fault(int device, const char *function) {
    EACH(line, device, "fault") {
        const char *name = strchr(line->value, ' ') + 1;
        if (*name == '*' || !strcmp(name, function)) return atoi(line->value);
    }
    return 0;
}

/* `trace PATH` gets a line for each call. */
static void trace(int device, const char *function) {
    const char *path = text(SYSTEM, "trace");
    if (!path) return;
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(file, "%d %s\n", device, function);
    close(file);
}

/* `cost MICROSECONDS FUNCTION` is spent on the processor. */
static void spend(const char *function) {
    EACH(line, SYSTEM, "cost") {
        if (strcmp(strchr(line->value, ' ') + 1, function)) continue;
        long long until = microseconds(CLOCK_THREAD_CPUTIME_ID) + word(line->value, 0);
        while (microseconds(CLOCK_THREAD_CPUTIME_ID) < until) continue;
    }
}

/* Lets other calls through meanwhile. What `text` has returned is void afterwards. */
static void block(long long length) {
    pthread_mutex_unlock(&mutex);
    nanosleep(&(struct timespec){length / 1000000, length % 1000000 * 1000}, NULL);
    pthread_mutex_lock(&mutex);
}

/* Returns with the mutex held. */
static int enter(int device, const char *function) {
    for (int waited = 0;; waited = 1) {
        pthread_mutex_lock(&mutex);
        if (!waited) count_call();
        reload();
        if (!waited) trace(device, function), spend(function);
        int code = fault(SYSTEM, function) ?: fault(device, function);
        if (code == CRASH) raise(SIGSEGV);
        if (code != HANG) return code;
        pthread_mutex_unlock(&mutex);
        usleep(20000);
    }
}

static void leave(int *unused) { pthread_mutex_unlock(&mutex); }
