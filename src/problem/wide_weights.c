#include "problem/wide_weights.h"

#include "base/integers.h"

#include <string.h>

/* Dense, with the dimensions in the weight's own order. */
static Layout layout_of_copy(const Problem *problem)
{
    int64_t shape[DIMS];
    int order[DIMS];
    fal_problem_shape(problem, WEIGHT, shape);
    const int count = fal_sort_dims(shape, problem->layouts[WEIGHT].strides, order);
    Layout layout = {problem->type, MAX_ALIGNMENT, {0}};
    int64_t span = 1;
    for (int i = 0; i < count; i++) {
        layout.strides[order[i]] = span;
        span *= shape[order[i]];
    }
    return layout;
}

Problem fal_rounding_of_weights(const Problem *problem)
{
    Problem copy = fal_pointwise_problem(problem, WEIGHT, FAL_NORM_FORWARD);
    Layout *from = &copy.layouts[INPUT];
    Layout *to = &copy.layouts[OUTPUT];
    *to = layout_of_copy(problem);
    fal_merge_pixels(&copy);
    if (memcmp(from->strides, to->strides, sizeof to->strides) != 0)
        return copy;

    /* A dense weight is one row, however few taps and channels it has. */
    const int64_t elements = fal_weight_elements(problem);
    copy.batch = copy.in_channels = copy.out_channels = 1;
    for (int dim = 0; dim < DIMS; dim++)
        from->strides[dim] = to->strides[dim] = dim == SPATIAL + WIDTH && elements > 1;
    for (int a = 0; a < AXES; a++)
        copy.axes[a].input = copy.axes[a].output = a == WIDTH ? elements : 1;
    return copy;
}

Problem fal_with_rounded_weights(const Problem *problem)
{
    Problem rounded = *problem;
    rounded.layouts[WEIGHT] = layout_of_copy(problem);
    return rounded;
}

size_t fal_rounded_weight_bytes(const Problem *problem)
{
    const int64_t bytes = fal_weight_elements(problem) * (int64_t)fal_type_size(problem->type);
    return (size_t)round_up(bytes, COPY_ALIGNMENT);
}
