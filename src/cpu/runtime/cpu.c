#include "cpu/runtime/cpu.h"

#include "base/error.h"
#include "base/host.h"
#include "base/integers.h"
#include "base/log.h"
#include "cpu/runtime/prefetch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { MAX_THREADS = 4096 }; /* more than any machine has processors */

static void close_cpu(Device *device)
{
    Cpu *cpu = (Cpu *)device;
    fal_pool_destroy(cpu->pool);
    free(cpu);
}

static fal_status set_threads(Device *device, int count)
{
    if (count > MAX_THREADS)
        return FAIL(FAL_INVALID_VALUE, "the thread count is %d, but must be at most %d", count,
                    MAX_THREADS);
    ((Cpu *)device)->pool_threads = count > 0 ? count : fal_processor_count();
    return FAL_OK;
}

static int threads(const Device *device)
{
    const Cpu *cpu = (const Cpu *)device;
    const int count = cpu->parallel_for ? cpu->thread_count(cpu->threads_user) : cpu->pool_threads;
    return (int)min64(max64(count, 1), MAX_THREADS);
}

static size_t free_bytes(Device *device)
{
    (void)device;
    return fal_free_host_bytes("");
}

static fal_status allocate(Device *device, size_t bytes, fal_stream stream, void **block)
{
    (void)device, (void)stream;
    if (posix_memalign(block, LINE_BYTES, bytes) != 0)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for %zu bytes", bytes);
    return FAL_OK;
}

static fal_status release(Device *device, void *block, fal_stream stream)
{
    (void)device, (void)stream;
    free(block);
    return FAL_OK;
}

static fal_status copy(void *to, const void *from, size_t bytes, fal_stream stream)
{
    (void)stream;
    memmove(to, from, bytes);
    return FAL_OK;
}

/* Work is done when its call returns, so all streams are the default one, and none is ever busy. */
static fal_status stream_create(fal_stream *stream)
{
    *stream = NULL;
    return FAL_OK;
}

static fal_status stream_ignore(fal_stream stream)
{
    (void)stream;
    return FAL_OK;
}

static fal_status stream_wait(fal_stream stream, fal_event event)
{
    (void)stream, (void)event;
    return FAL_OK;
}

typedef struct {
    bool recorded;
    double seconds;
} Event;

static fal_status event_create(fal_event *event)
{
    Event *created = calloc(1, sizeof(Event));
    if (!created)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for an event");
    *event = created;
    return FAL_OK;
}

static fal_status event_destroy(fal_event event)
{
    free(event);
    return FAL_OK;
}

static fal_status event_record(fal_event event, fal_stream stream)
{
    (void)stream;
    *(Event *)event = (Event){true, fal_now()};
    return FAL_OK;
}

static fal_status event_seconds(fal_event start, fal_event end, double *seconds)
{
    const Event *from = start;
    const Event *to = end;
    if (!from->recorded || !to->recorded)
        return FAIL(FAL_INVALID_VALUE, "%s is a new event, but must have been recorded",
                    from->recorded ? "end" : "start");
    *seconds = to->seconds - from->seconds;
    return FAL_OK;
}

static const DeviceOps ops = {
    .close = close_cpu,
    .set_threads = set_threads,
    .threads = threads,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .stream_create = stream_create,
    .stream_destroy = stream_ignore,
    .stream_synchronize = stream_ignore,
    .stream_wait = stream_wait,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_seconds = event_seconds,
};

/* The processor's model, or failing that its architecture. */
static void read_model(char *model, size_t capacity)
{
    struct utsname system;
    snprintf(model, capacity, "%s", uname(&system) == 0 ? system.machine : "unknown");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    char name[128];
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "model name : %127[^\n]", name) == 1) {
            snprintf(model, capacity, "%s", name);
            break;
        }
    }
    fclose(file);
}

/* Tiles gain little from more than the most, and stream well enough from the next cache where there
 * is less than the least, or the system does not say. */
static int64_t read_cache_bytes(void)
{
    enum { LEAST = 512 << 10, MOST = 2 << 20 };
#ifdef _SC_LEVEL2_CACHE_SIZE
    return min64(max64(sysconf(_SC_LEVEL2_CACHE_SIZE), LEAST), MOST);
#else
    return LEAST;
#endif
}

fal_status fal_cpu_open(const fal_context_options *options, Device **device)
{
    Instructions instructions;
    TRY(fal_isa_choose(&instructions));
    Cpu *cpu = calloc(1, sizeof(Cpu));
    if (cpu && !options->parallel_for)
        cpu->pool = fal_pool_create();
    if (!cpu || (!options->parallel_for && !cpu->pool)) {
        free(cpu);
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a device");
    }
    const int processors = fal_processor_count();
    cpu->device = (Device){.ops = &ops, .name = "cpu"};
    cpu->instructions = instructions;
    cpu->cache_bytes = read_cache_bytes();
    cpu->parallel_for = options->parallel_for;
    cpu->thread_count = options->thread_count;
    cpu->threads_user = options->threads_user;
    atomic_init(&cpu->pool_threads, processors);

    char model[128];
    read_model(model, sizeof model);
    snprintf(cpu->device.hardware, sizeof cpu->device.hardware, "%s,%s", model, instructions.name);
    snprintf(cpu->device.info, sizeof cpu->device.info,
             "processor: %s\ninstruction set: %s\nusable processors: %d\nthread pool: %s\n", model,
             instructions.name, processors, cpu->pool ? "the library's" : "the caller's");
    *device = &cpu->device;
    return FAL_OK;
}
