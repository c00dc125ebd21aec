/* A problem that upsamples, as an inner problem that does not and a resampling beside it. */
#ifndef FAL_SHARED_UPSAMPLE_REWRITE_H
#define FAL_SHARED_UPSAMPLE_REWRITE_H

#include "problem/problem.h"

/* Copies a tensor, and on the way repeats its elements or adds neighbours. `problem` says how: it
 * is the forward pass of a depthwise layer without weights, which count as all ones. Its input or
 * its output may have the accumulators' type.
 *
 * Between two weights it runs once for each group. The output's groups follow each other along its
 * first dimension, and the input's lie `group_stride` apart. */
typedef struct {
    Problem problem;
    int64_t groups, group_stride;
    int64_t origin; /* the input's first element, from the tensor's pointer */
} Resampling;

/* A resampling's windows overlap only between weights, which have no more taps than this. */
enum { MAX_SUMMED_TAPS = 4096 };

/* The inner problem has a temporary in the place of one tensor: summed weights, or else the
 * upsampled input. The resampling makes that from the tensor or, if the pass writes the tensor, the
 * tensor from that. */
typedef struct {
    Problem inner;
    Resampling resampling;
    Role replaced;
    size_t bytes; /* of the temporary */
} Rewrite;

/* Whether the layer is a transposed one over summed weights. Only then may WEIGHT be replaced. */
bool fal_can_sum_weights(const Problem *problem);

Rewrite fal_upsample_rewrite(const Problem *problem, Role replaced);

/* A dimension of a resampling as an axis; those before SPATIAL are pointwise. */
static inline Axis resampled_axis(const Resampling *resampling, int dim)
{
    const int64_t size =
        dim == BATCH ? resampling->problem.batch : resampling->problem.out_channels;
    return dim < SPATIAL ? (Axis){size, size, .taps = 1, .stride = 1, .dilation = 1}
                         : resampling->problem.axes[dim - SPATIAL];
}

static inline int repeats_along(const Resampling *resampling, int dim)
{
    return dim < SPATIAL ? 1 : resampling->problem.upsample[dim - SPATIAL];
}

#endif
