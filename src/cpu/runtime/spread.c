#include "cpu/runtime/spread.h"

#include "base/integers.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/prefetch.h"

#include <fenv.h>
#include <math.h>

/* Waking sleeping threads and waiting for them. Work that is spread must be at least twice this. */
static const double WAKE_SECONDS = 20e-6;

/* They wake side by side, so a further worker need bring only this much. */
static const double WORKER_SECONDS = 8e-6;

/* Each worker starts on a range of items of its own. Neighbours share cached data, and the same
 * worker is likely to have touched it in the last call. Then it helps with the other ranges, in
 * shares so small that a worker who is late or slow holds up nobody for long. */
enum { MOST_RANGES = 64, SHARES_PER_RANGE = 64 };

/* Items never take quite the same time, so the last one ends later by about this much of one. */
static const double UNEVENNESS = 0.3;

/* For a byte that a thread has not touched in this call, over the processor's `l3_cost`. Fitted to
 * dense layers on sixteen cores of an Emerald Rapids. */
static const double FETCH_SECONDS = 0.04e-9;

typedef struct {
    _Alignas(LINE_BYTES) _Atomic int64_t next;
    int64_t end;
} Range;

typedef struct {
    ItemTask *task;
    const void *argument;
    int64_t share;
    int range_count;
    fenv_t environment;
    Range ranges[MOST_RANGES];
} Spread;

static int worker_count(int threads, Work work)
{
    const double spare = work.seconds - 2 * WAKE_SECONDS;
    const double useful = fmin((double)work.items, 1 + spare / WORKER_SECONDS);
    return (int)fmax(1, fmin(useful, threads));
}

static void take_shares(void *argument, int slot)
{
    Spread *spread = argument;

    /* All round and flush as the caller does, or the bits would depend on who took an item. */
    fenv_t own;
    fegetenv(&own);
    fesetenv(&spread->environment);
    for (int i = 0; i < spread->range_count; i++) {
        Range *range = &spread->ranges[(slot + i) % spread->range_count];
        while (range->next < range->end) {
            const int64_t first = atomic_fetch_add(&range->next, spread->share);
            for (int64_t item = first; item < min64(first + spread->share, range->end); item++)
                spread->task(spread->argument, item, slot);
        }
    }
    fesetenv(&own);
}

static void spread_over(const Prepared *plan, int workers, Work work, ItemTask *task,
                        const void *argument)
{
    if (workers == 1) {
        for (int64_t item = 0; item < work.items; item++)
            task(argument, item, 0);
        return;
    }
    const int ranges = (int)min64(workers, MOST_RANGES);
    Spread spread = {
        .task = task,
        .argument = argument,
        .share = ceil_div(work.items, (int64_t)workers * SHARES_PER_RANGE),
        .range_count = ranges,
    };
    for (int i = 0; i < ranges; i++) {
        atomic_init(&spread.ranges[i].next, i > 0 ? spread.ranges[i - 1].end : 0);
        spread.ranges[i].end = part_start(work.items, ranges, i + 1);
    }
    fegetenv(&spread.environment);
    const Cpu *cpu = (const Cpu *)plan->device;
    if (cpu->parallel_for)
        cpu->parallel_for(cpu->threads_user, workers, take_shares, &spread);
    else
        fal_pool_run(cpu->pool, workers, take_shares, &spread);
}

void fal_cpu_spread(const Prepared *plan, Work work, ItemTask *task, const void *argument)
{
    spread_over(plan, worker_count(plan->problem->threads, work), work, task, argument);
}

void fal_cpu_spread_beside(const Prepared *plan, Work work, Work bulk, ItemTask *task,
                           const void *argument)
{
    const int threads = plan->problem->threads;
    const double useful = fmin((double)work.items, work.seconds / WORKER_SECONDS);
    const double awake = fmin(useful, worker_count(threads, bulk));
    spread_over(plan, (int)fmax(awake, worker_count(threads, work)), work, task, argument);
}

void fal_cpu_reserve(const Prepared *plan, Work work)
{
    const Cpu *cpu = (const Cpu *)plan->device;
    if (cpu->pool)
        fal_pool_reserve(cpu->pool, worker_count(plan->problem->threads, work));
}

double fal_cpu_spread_seconds(int threads, Work work)
{
    const int workers = worker_count(threads, work);
    if (workers == 1)
        return work.seconds;
    /* Many workers drift apart with each round, so a last one that is not full matters less. */
    const double mean = (double)work.items / workers;
    const double idle = (ceil(mean) - mean) / (workers > FEW_THREADS ? mean : 1);
    const double rounds = mean + idle + UNEVENNESS;
    return WAKE_SECONDS + work.seconds * rounds / (double)work.items;
}

double fal_cpu_fetch_seconds(Isa isa, int threads, double bytes)
{
    return threads > FEW_THREADS ? bytes * FETCH_SECONDS * fal_isa_facts(isa)->l3_cost : 0;
}
