/* What kernels that load with ordinary instructions need to know of a problem's layouts. */
#ifndef FAL_CUDA_STAGES_ARRANGE_H
#define FAL_CUDA_STAGES_ARRANGE_H

#include "shared/layouts.h"

/* The same problem with its axes arranged for tiling. Axes of size 1 are dropped, neighbours that
 * the filter does not span are merged, and the batch becomes a spatial axis if one is left over. */
Problem fal_arrange(const Problem *problem);

/* Whether an arranged problem has only a width. */
bool fal_is_sequence(const Problem *problem);

static inline bool has_batch(const Problem *problem, Role role)
{
    return role == INPUT || role == OUTPUT || (role == ADDEND && problem->pass != FAL_WEIGHT_GRAD);
}

#endif
