/* All of the `upsample` engine but its resampling, which each device brings. See README.md. */
#ifndef FAL_SHARED_UPSAMPLE_ENGINE_H
#define FAL_SHARED_UPSAMPLE_ENGINE_H

#include "plan/engine.h"
#include "shared/upsample/rewrite.h"

/* Whatever some inner engine can do. */
enum {
    UPSAMPLE_FEATURES = CAN_UPSAMPLE | CAN_ALL_TYPES | CAN_STRICT | CAN_GEOMETRY | CAN_EPILOGUE |
                        CAN_CHANNEL_SCALE | CAN_ACTIVATION_WEIGHT | CAN_MOMENTS | CAN_WIDE_PADDING |
                        CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS,
};

/* Runs the plan's resampling. The operands are those of the resampling's problem. */
typedef fal_status Resampler(const Prepared *plan, const Operands *operands);

/* The first member of a plan's state. */
typedef struct {
    Rewrite rewrite;
    fal_plan *inner;
    Resampler *resample;
} Upsample;

/* The device's estimate, which is infinite for a resampling that it cannot run. */
typedef double ResamplingCost(const Resampling *resampling, const Device *device);

void fal_upsample_propose(const Problem *problem, const Device *device, ResamplingCost *cost,
                          Shortlist *shortlist);
fal_status fal_upsample_prepare(const Prepared *plan, Resampler *resample);

/* The rest of an Implementation. */
const char *fal_upsample_check_limits(const Problem *problem, const Device *device);
const char *const *fal_upsample_config_names(const Problem *problem);
void fal_upsample_release(const Prepared *plan);
fal_status fal_upsample_pack(const Prepared *plan, const void *weight, void *packed,
                             fal_stream stream);
fal_status fal_upsample_run(const Prepared *plan, const Operands *operands);

#endif
