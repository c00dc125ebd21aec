#include "problem/call.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

static const int64_t least_default_limit = INT64_C(256) << 20;

void fal_call_start(const fal_options *options, Call *call)
{
    memset(call, 0, sizeof *call);
    call->repeats = 1;
    call->alpha = options->alpha;
    call->beta = options->beta;
    call->negative_slope = options->negative_slope;
    call->goal.algorithm = options->algorithm ? options->algorithm : "auto";
    call->goal.fast_transforms = options->fast_transforms;
    call->goal.deterministic = options->deterministic;

    Problem *problem = &call->goal.problem;
    problem->scaled = options->alpha != 1;
    problem->activation = options->activation;
    for (int a = 0; a < AXES; a++) {
        problem->axes[a] = (Axis){1, 1, .taps = 1, .stride = 1, .dilation = 1};
        problem->upsample[a] = 1;
    }
}

size_t fal_default_limit(const Problem *problem)
{
    double bytes = fal_problem_bytes(problem);
    if (has_upsampling(problem)) { /* room to stage the upsampled input, or its gradient */
        double elements = (double)problem->batch * (double)(problem->groups * problem->in_channels);
        for (int a = 0; a < AXES; a++)
            elements *= (double)upsampled_size(problem, a);
        bytes += elements * (double)sum_size(problem);
    }
    if (has_input_norm(problem)) /* room for a normalised copy */
        bytes += fal_role_bytes(problem, INPUT);
    return bytes < (double)MAX_EXTENT ? (size_t)max64((int64_t)bytes, least_default_limit)
                                      : MAX_EXTENT;
}

void fal_call_set_limit(const fal_options *options, Call *call)
{
    Goal *goal = &call->goal;
    const size_t usual = fal_default_limit(&goal->problem);
    const size_t given = options->workspace_limit;
    goal->limit = given == FAL_WORKSPACE_DEFAULT ? usual : given < MAX_EXTENT ? given : MAX_EXTENT;
    goal->default_limit = goal->limit == usual;
}

static bool is_dense(Role role)
{
    return role == MOMENTS || role == STATISTICS || role == INPUT_MOMENTS || role == BATCH_COUNT;
}

/* The problem's dimension for axis `d` of a tensor. */
static int place_axis(const Placement *placement, int d, Role role)
{
    const int rank = placement->named.tensor->rank;
    if (rank == 1)
        return is_per_channel(role) ? CHANNEL : 0; /* a convolution's bias gradient is a weight */
    const int from_end = rank - d;
    return from_end <= placement->axis_count ? DIMS - from_end
                                             : SPATIAL + placement->axis_count - from_end;
}

static int32_t find_alignment(size_t promised, const Argument *argument, int64_t element)
{
    const uintptr_t base =
        promised == FAL_ALIGNMENT_AS_GIVEN ? (uintptr_t)argument->requested : promised;
    const uintptr_t bits = base | (uintptr_t)argument->shift | MAX_ALIGNMENT;
    return (int32_t)max64((int64_t)(bits & -bits), element);
}

void fal_call_add(const Placement *placement, Role role, Call *call)
{
    const fal_tensor *tensor = placement->named.tensor;
    if (!tensor)
        return;
    Layout *layout = &call->goal.problem.layouts[role];
    layout->type = tensor->type;
    layout->alignment = MAX_ALIGNMENT;
    if (fal_tensor_elements(tensor) == 0)
        return;

    const int64_t element = (int64_t)fal_type_size(tensor->type);
    Argument *argument = &call->arguments[role];
    *argument = (Argument){placement->named.name, placement->source, tensor->data, .span = element};
    call->tensors |= ROLE(role);
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] == 1)
            continue;
        const int64_t to_last = (tensor->shape[d] - 1) * element * tensor->strides[d];
        argument->low += min64(to_last, 0);
        argument->span += llabs(to_last);
        if (is_dense(role))
            continue;
        const int dimension = place_axis(placement, d, role);
        const bool flipped = placement->flipped && dimension >= SPATIAL;
        layout->strides[dimension] = flipped ? -tensor->strides[d] : tensor->strides[d];
        argument->shift += flipped ? to_last : 0;
    }
    layout->alignment = find_alignment(placement->alignment, argument, element);
}

Region fal_call_region(const Call *call, Role role, uintptr_t start)
{
    const Problem *problem = &call->goal.problem;
    const Layout *layout = &problem->layouts[role];
    const int64_t element = (int64_t)fal_type_size(layout->type);
    if (is_dense(role) || is_per_channel(role)) {
        const int64_t stride = is_dense(role) ? element : llabs(layout->strides[CHANNEL]) * element;
        const int64_t count = stride ? (call->arguments[role].span - element) / stride + 1 : 1;
        return (Region){start, element, 1, {count}, {stride}};
    }

    Region region = {.start = start, .element = element, .rank = DIMS};
    const bool like_result = role == ADDEND && !is_norm_problem(problem);
    fal_problem_shape(problem, like_result ? result_role(problem) : role, region.shape);
    for (int d = 0; d < DIMS; d++)
        region.strides[d] = llabs(layout->strides[d]) * element;
    if (call->repeats > 1) { /* matrices have no depth */
        region.shape[SPATIAL + DEPTH] = call->repeats;
        region.strides[SPATIAL + DEPTH] = llabs(call->arguments[role].step);
    }
    return region;
}

fal_status fal_check_distinct(Named result)
{
    const fal_tensor *tensor = result.tensor;
    if (fal_tensor_elements(tensor) == 0)
        return FAL_OK;
    Region region = {.element = (int64_t)fal_type_size(tensor->type), .rank = tensor->rank};
    for (int d = 0; d < tensor->rank; d++) {
        region.shape[d] = tensor->shape[d];
        region.strides[d] = tensor->shape[d] > 1 ? llabs(tensor->strides[d]) * region.element : 0;
    }
    const Overlap overlap = fal_self_overlap(&region);
    if (overlap == DISJOINT)
        return FAL_OK;
    return FAIL(
        FAL_INVALID_VALUE,
        "%s has shape %s and strides %s, which %s, but a result's elements must be distinct",
        result.name, SHAPE_TEXT(result.tensor), STRIDES_TEXT(result.tensor),
        overlap == SHARED ? "make it overlap itself"
                          : "are too intricate to rule out that it overlaps itself");
}
