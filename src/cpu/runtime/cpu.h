/* The CPU as a device. */
#ifndef FAL_CPU_RUNTIME_CPU_H
#define FAL_CPU_RUNTIME_CPU_H

#include "cpu/runtime/isa.h"
#include "cpu/runtime/pool.h"
#include "plan/device.h"

#include <stdatomic.h>

/* Engines keep their workspace below this if they can. malloc maps larger blocks anew, and their
 * page faults cost a call more than any packing saves. */
enum { RECYCLED_BYTES = 31 << 20 };

/* Work runs on the caller's threads if `parallel_for` is set, and otherwise on the pool. */
typedef struct {
    Device device;
    Instructions instructions;
    int64_t cache_bytes; /* of the largest cache that a core has to itself */
    fal_parallel_for *parallel_for;
    int (*thread_count)(void *user);
    void *threads_user;
    Pool *pool;
    atomic_int pool_threads;
} Cpu;

fal_status fal_cpu_open(const fal_context_options *options, Device **device);

static inline Isa cpu_isa(const Device *device)
{
    return ((const Cpu *)device)->instructions.isa;
}

#endif
