/* How engines share their work among threads. */
#ifndef FAL_CPU_RUNTIME_SPREAD_H
#define FAL_CPU_RUNTIME_SPREAD_H

#include "base/integers.h"
#include "cpu/runtime/isa.h"
#include "plan/engine.h"

/* Among more threads, one is nearly always slow. Equal shares would wait for it. */
enum { FEW_THREADS = 4 };

typedef struct {
    int64_t items;  /* independent, and of about equal cost */
    double seconds; /* that one thread would take for all; brief work wakes fewer threads */
} Work;

/* `slot` is below the problem's `threads`, and no two tasks of a run have the same one at once, so
 * it can pick a part of the workspace. Which slot gets an item varies from run to run. */
typedef void ItemTask(const void *argument, int64_t item, int slot);

/* Where part `index` starts, if `count` things are cut into `parts` that differ by at most one. */
static inline int64_t part_start(int64_t count, int64_t parts, int64_t index)
{
    return count / parts * index + min64(index, count % parts);
}

/* Calls `task` once for each item, and returns when all are done. */
void fal_cpu_spread(const Prepared *plan, Work work, ItemTask *task, const void *argument);

/* The same for a step before or after the `bulk` of a call's work. The threads of that must wake in
 * any case, so even a brief step may use them. */
void fal_cpu_spread_beside(const Prepared *plan, Work work, Work bulk, ItemTask *task,
                           const void *argument);

/* For `prepare`: starts the threads that this work will use, so that no run has to. */
void fal_cpu_reserve(const Prepared *plan, Work work);

/* For cost models: how long the work takes once it is spread. */
double fal_cpu_spread_seconds(int threads, Work work);

/* The time in which each thread first brings so many bytes to its own cache, however small its
 * share of the work is. With few threads that is little, and counts as part of the work. */
double fal_cpu_fetch_seconds(Isa isa, int threads, double bytes);

#endif
