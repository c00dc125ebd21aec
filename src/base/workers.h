/* Starting threads, and short-lived ones for slow, rare work such as compiling. */
#ifndef FAL_BASE_WORKERS_H
#define FAL_BASE_WORKERS_H

#include "faltung.h"

#include <pthread.h>

/* What a task may take of the host's memory. NVRTC 12 and 13 peak at about 110 MiB. */
enum { TASK_BYTES = 256 << 20 };

enum { MAX_WORKERS = 64 };

/* The threads that so many tasks may have, by the host's processors and its free memory. */
size_t fal_workers_count(size_t tasks);

/* Starts up to `count` threads, and returns how many. They leave the program's signals to the
 * program's own threads. */
int fal_threads_start(pthread_t *threads, int count, void *(*routine)(void *), void *argument);

/* Calls task(argument, i) for each i in [0, count), on up to one thread per processor, the caller's
 * among them. After a failure no further task starts, and the status and message of the failure
 * with the lowest index become the caller's. Without the memory for more threads, the caller does
 * all. */
fal_status fal_workers_run(size_t count, fal_status (*task)(void *argument, size_t index),
                           void *argument);

#endif
