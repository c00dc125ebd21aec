/* A problem as the blocked GEMM sees it. Every pass joins three factors, a source image, a
 * filter and a target image, and along each axis
 *
 *     target[i] meets filter[t] and source[(i * stride + t * dilation - before) / spacing]
 *
 * wherever that division is exact. `spacing` is what XLA calls lhs_dilation. The input gradient
 * has the output for its source, flipped taps, and the layer's stride as its spacing. The weight
 * gradient writes the filter. */
#ifndef FAL_CPU_STAGES_DENSE_SHAPE_H
#define FAL_CPU_STAGES_DENSE_SHAPE_H

#include "problem/problem.h"

/* The batch is one more axis, with one tap. A box has these axes and both kinds of channel. */
enum { GRID = 1 + AXES, INNER = GRID - 1, SOURCES = GRID, TARGETS, BOX_DIMS };

enum { SOURCE = INPUT, FILTER = WEIGHT, TARGET = OUTPUT, FACTORS };

typedef struct {
    int64_t source, target; /* sizes */
    int64_t taps, stride, spacing, dilation, before;
    int axis; /* of the problem; meaningful where there are several taps */
} ShapeAxis;

typedef struct {
    Role role;
    fal_type type;
    int64_t origin, group_stride, strides[BOX_DIMS];
} View;

/* The axes are in the order of memory, and joined where that is possible. */
typedef struct {
    ShapeAxis axes[GRID];
    int64_t groups, sources, targets; /* the channels are per group */
    fal_padding_mode padding;         /* of the source */
    fal_padding_mode border_mode;     /* of the target, in the input gradient */
    fal_activation activation;
    bool padding_filled, skips_zero_taps;
    bool writes_filter;
    View views[ROLES]; /* SOURCE, FILTER, TARGET, BIAS and ADDEND */
} Shape;

Shape fal_dense_shape(Problem problem);

static inline bool pads_with_zeros(const Shape *shape)
{
    return shape->padding == FAL_PAD_ZEROS && !shape->padding_filled;
}

static inline int64_t image_size(const Shape *shape, int factor, int a)
{
    return factor == SOURCE ? shape->axes[a].source : shape->axes[a].target;
}

#endif
