/* The last step of a norm's statistics: merging partial moments in a fixed order. */
#ifndef FAL_CUDA_STAGES_MOMENTS_H
#define FAL_CUDA_STAGES_MOMENTS_H

#include "cuda/runtime/kernel.h"
#include "cuda/stages/moments_params.h"

static inline ChannelVector channel_vector(const Problem *problem, const Operands *operands,
                                           Role role)
{
    const Layout *layout = &problem->layouts[role];
    return (ChannelVector){layout->type ? operands->data[role] : NULL, layout->strides[CHANNEL],
                           (int)layout->type};
}

/* The bytes of three planes. */
size_t fal_partial_planes_bytes(const Problem *problem, const PartialPlanes *planes);

/* How many neighbouring totals a block of MERGE_THREADS takes, if each has `parts` x `group`
 * entries. */
int fal_merge_width(int64_t parts, int64_t group);

/* What the merge adds to the kernel before it. */
double fal_merge_seconds(const Chip *chip, const PartialPlanes *planes, int64_t group);

/* Its TYPE is the problem's only if running statistics need that. */
Source fal_merge_moments_source(const Problem *problem);

/* It fills in the width and the number of sets. */
fal_status fal_merge_moments_launch(const Kernel *kernel, MergeParams params, fal_stream stream);

#endif
