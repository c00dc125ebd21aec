/* Memory to time candidates on. */
#ifndef FAL_TUNE_SCRATCH_H
#define FAL_TUNE_SCRATCH_H

#include "plan/device_calls.h"
#include "problem/call.h"

/* Whether and where a plan is tuned. */
typedef struct {
    bool wanted;
    bool ahead; /* in the background, where a job must be short, and its call may never come */
    fal_stream stream;
    fal_allocator allocator;
    const Operands *operands; /* of the call at hand, which are only read; NULL for a plan */
} Tuning;

typedef struct {
    void *block;
    const void *ballast; /* for the device's `stall` */
    Operands operands;
} Scratch;

/* Gives operands for the call, with a result and a workspace of their own. Tensors that the tuning
 * does not bring are made up. Scratch must be closed even if opening it failed. */
fal_status fal_scratch_open(Device *device, const Call *call, const Tuning *tuning,
                            size_t workspace, Scratch *scratch);

/* Waits for the stream, and releases the memory. */
void fal_scratch_close(Device *device, const Tuning *tuning, Scratch *scratch);

#endif
