/* Compiling in the background. The same queues and threads serve all contexts.
 *
 * A job makes a plan and drops it, which leaves its kernels in the caches. So no call's choice of a
 * plan depends on it, and a call that needs a kernel sooner compiles it, or waits just for that. */
#ifndef FAL_API_PREFETCH_H
#define FAL_API_PREFETCH_H

#include "plan/planner.h"

/* A guess starts only while no certain call is queued. */
typedef enum { CERTAIN, GUESSED } Certainty;

/* Queues the call, unless the device compiles nothing or the same is already queued. */
fal_status fal_prefetch(Device *device, const Call *call, Certainty certainty);

/* Drops the device's queued jobs, and waits for its running ones. NULL stands for all devices. */
void fal_prefetch_withdraw(const Device *device);

/* Drops only its queued guesses, and waits for nothing. */
void fal_prefetch_withdraw_guesses(const Device *device);

#endif
