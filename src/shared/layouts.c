#include "shared/layouts.h"

#include "problem/tensor.h"

#include <stdlib.h>

bool fal_channels_inner(const Layout *layout)
{
    const int64_t channel = llabs(layout->strides[CHANNEL]);
    const int64_t width = llabs(layout->strides[SPATIAL + WIDTH]);
    return channel != 0 && (channel < width || width == 0);
}

size_t fal_make_dense(Problem *problem, Role role, fal_type type, bool channels_inner)
{
    static const int orders[2][DIMS] = {
        {SPATIAL + WIDTH, SPATIAL + HEIGHT, SPATIAL + DEPTH, CHANNEL, BATCH},
        {CHANNEL, SPATIAL + WIDTH, SPATIAL + HEIGHT, SPATIAL + DEPTH, BATCH}};
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    Layout *layout = &problem->layouts[role];
    *layout = (Layout){.type = type, .alignment = MAX_ALIGNMENT};
    int64_t elements = 1;
    for (int i = 0; i < DIMS; i++) {
        const int dim = orders[channels_inner][i];
        layout->strides[dim] = shape[dim] > 1 ? elements : 0;
        if (__builtin_mul_overflow(elements, shape[dim], &elements) || elements > MAX_EXTENT)
            elements = MAX_EXTENT;
    }
    return (size_t)elements * fal_type_size(type);
}
