/* The input gradient under other padding than zeros, in two steps. Any tiling first computes it as
 * if the padding were zeros. Then, axis by axis, a tiling that accumulates borders computes anew
 * the few positions that the padding repeats. */
#ifndef FAL_CUDA_ENGINES_DEPTHWISE_BORDERS_H
#define FAL_CUDA_ENGINES_DEPTHWISE_BORDERS_H

#include "cuda/engines/depthwise/tiling.h"

/* Both steps read the weights as they are, and the first may have overwritten an addend. */
static inline bool may_mend_borders(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD && problem->padding_mode != FAL_PAD_ZEROS &&
           !problem->layouts[ADDEND].type && !has_wide_weights(problem);
}

/* The pass of the first step. */
DepthwisePass fal_depthwise_interior(const DepthwisePass *pass);

/* The tiling of the second step, over the whole target. It has the channels of `first`. */
Tiling fal_depthwise_border_tiling(const DepthwisePass *pass, const Config *first);

/* Narrows that tiling to the borders of one axis. Where those meet, it stays whole. */
Border fal_depthwise_narrow(const DepthwisePass *pass, int axis, Tiling *tiling);

/* Of the second step. */
double fal_depthwise_border_seconds(const DepthwisePass *pass, const Config *first);

#endif
