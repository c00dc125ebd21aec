#include "base/host.h"

#include "base/integers.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_PROCESSORS = 8192 };

/* The file `name` of a control group; or of /proc, if `group` is NULL. */
static FILE *open_file(const char *root, const char *group, const char *name)
{
    char path[PATH_MAX];
    const int length = group
                           ? snprintf(path, sizeof path, "%s/sys/fs/cgroup%s/%s", root, group, name)
                           : snprintf(path, sizeof path, "%s/proc/%s", root, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

typedef struct {
    bool found;            /* the file and the line */
    int64_t first, second; /* 0 where they are missing */
} Numbers;

/* Reads the numbers after `label` in the first line that starts with it, and closes the file. */
static Numbers read_numbers(FILE *file, const char *label)
{
    Numbers numbers = {0};
    char line[128];
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            char *rest = NULL;
            numbers.found = true;
            numbers.first = strtoll(line + strlen(label), &rest, 10);
            numbers.second = strtoll(rest, NULL, 10);
            break;
        }
    }
    if (file)
        fclose(file);
    return numbers;
}

static int64_t processors_in_quota(int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? ceil_div(quota, period) : MAX_PROCESSORS;
}

/* The process's control group of version 2, or "" for the root. */
static void find_group(const char *root, char *group, size_t capacity)
{
    group[0] = '\0';
    char line[PATH_MAX];
    FILE *file = open_file(root, NULL, "self/cgroup");
    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "0::", 3) == 0)
            snprintf(group, capacity, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
    fclose(file);
}

int fal_processor_quota(const char *root)
{
    int64_t processors =
        processors_in_quota(read_numbers(open_file(root, "/cpu", "cpu.cfs_quota_us"), "").first,
                            read_numbers(open_file(root, "/cpu", "cpu.cfs_period_us"), "").first);

    char group[PATH_MAX];
    find_group(root, group, sizeof group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        const Numbers quota = read_numbers(open_file(root, group, "cpu.max"), "");
        processors = min64(processors, processors_in_quota(quota.first, quota.second));
    }
    return (int)min64(processors, MAX_PROCESSORS);
}

static int quota_processors;

static void read_quota(void)
{
    quota_processors = fal_processor_quota("");
}

int fal_affinity_count(void)
{
    cpu_set_t mask[MAX_PROCESSORS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                        : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int fal_processor_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_quota);
    return (int)max64(1, min64(fal_affinity_count(), quota_processors));
}

/* Where a version of control groups keeps the limit, and the two kinds of memory that count against
 * it. Cached files make way, so they don't. */
typedef struct {
    const char *limit, *used[2];
} Ledger;

static int64_t room_in_group(const char *root, const char *group, Ledger ledger)
{
    int64_t room = read_numbers(open_file(root, group, ledger.limit), "").first;
    if (room <= 0)
        return INT64_MAX;
    for (int i = 0; i < COUNT_OF(ledger.used); i++)
        room -= read_numbers(open_file(root, group, "memory.stat"), ledger.used[i]).first;
    return room;
}

size_t fal_free_host_bytes(const char *root)
{
    static const Ledger version_1 = {"memory.limit_in_bytes", {"total_rss ", "total_shmem "}};
    static const Ledger version_2 = {"memory.max", {"anon ", "shmem "}};
    const Numbers kibibytes = read_numbers(open_file(root, NULL, "meminfo"), "MemAvailable:");
    int64_t bytes = min64(kibibytes.found ? 1024 * kibibytes.first : INT64_MAX,
                          room_in_group(root, "/memory", version_1));
    char group[PATH_MAX];
    find_group(root, group, sizeof group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        bytes = min64(bytes, room_in_group(root, group, version_2));
    }
    return (size_t)max64(bytes, 0);
}

bool fal_host_has_room(size_t bytes)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

static int64_t read_variable(const char *name)
{
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : 0;
}

Ranks fal_local_ranks(void)
{
    const int64_t count = min64(max64(read_variable("LOCAL_WORLD_SIZE"), 1), MAX_PROCESSORS);
    return (Ranks){(int)min64(max64(read_variable("LOCAL_RANK"), 0), count - 1), (int)count};
}
