#include "problem/problem.h"

#include "base/integers.h"

#include <stdlib.h>

_Static_assert(sizeof(Layout) == 2 * sizeof(int32_t) + DIMS * sizeof(int64_t) &&
                   sizeof(Problem) == 11 * sizeof(int32_t) + 12 * sizeof(bool) +
                                          5 * sizeof(int64_t) + AXES * sizeof(Axis) +
                                          ROLES * sizeof(Layout),
               "problems are compared as memory, so they must have no padding bytes");

Problem fal_without_epilogue(const Problem *problem)
{
    Problem bare = fal_without_moments(problem);
    bare.scaled = bare.shared_activation_weight = false;
    bare.activation = FAL_ACTIVATION_NONE;
    bare.layouts[BIAS] = bare.layouts[ADDEND] = (Layout){0};
    bare.layouts[SCALE] = bare.layouts[ACTIVATION_WEIGHT] = (Layout){0};
    bare.layouts[result_role(problem)].type = sum_type(problem);
    return bare;
}

Problem fal_without_moments(const Problem *problem)
{
    Problem plain = *problem;
    plain.batch_moments = false;
    plain.layouts[MOMENTS] = (Layout){0};
    return plain;
}

static Axis pointwise_axis(int64_t size)
{
    return (Axis){size, size, .taps = 1, .stride = 1, .dilation = 1};
}

Problem fal_pointwise_problem(const Problem *problem, Role role, fal_pass pass)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    Problem pointwise = {
        .pass = pass,
        .type = problem->type,
        .threads = problem->threads,
        .upsample = {1, 1, 1},
        .batch = shape[BATCH],
        .groups = 1,
        .in_channels = shape[CHANNEL],
        .out_channels = shape[CHANNEL],
        .layouts[INPUT] = problem->layouts[role],
    };
    for (int a = 0; a < AXES; a++)
        pointwise.axes[a] = pointwise_axis(shape[SPATIAL + a]);
    return pointwise;
}

Problem fal_moments_of_result(const Problem *problem)
{
    Problem moments = fal_pointwise_problem(problem, result_role(problem), FAL_MOMENTS);
    moments.batch_moments = problem->batch_moments;
    moments.layouts[MOMENTS] = problem->layouts[MOMENTS];
    fal_merge_pixels(&moments);
    return moments;
}

void fal_merge_pixels(Problem *problem)
{
    static const Role images[] = {INPUT, OUTPUT, ADDEND, INPUT_GRAD, ADDEND_GRAD};
    int inner = AXES; /* the outermost axis that has been filled */
    for (int a = AXES - 1; a >= 0; a--) {
        const int64_t size = problem->axes[a].input;
        if (size == 1)
            continue;
        problem->axes[a] = pointwise_axis(1);
        bool nested = inner < AXES;
        for (int i = 0; i < COUNT_OF(images) && nested; i++) {
            const int64_t *strides = problem->layouts[images[i]].strides + SPATIAL;
            nested = strides[a] == strides[inner] * problem->axes[inner].input;
        }
        inner -= !nested;
        problem->axes[inner] = pointwise_axis(problem->axes[inner].input * size);
        for (int i = 0; i < COUNT_OF(images); i++) {
            int64_t *strides = problem->layouts[images[i]].strides + SPATIAL;
            const int64_t stride = strides[a];
            strides[a] = 0;
            if (!nested)
                strides[inner] = stride;
        }
    }
}

bool fal_has_wide_padding(const Problem *problem)
{
    const fal_padding_mode mode = problem->padding_mode;
    if (mode == FAL_PAD_ZEROS || mode == FAL_PAD_REPLICATE)
        return false;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        const int64_t size = upsampled_size(problem, a);
        const int64_t after = axis_span(axis) - axis->before - size;
        if (max64(axis->before, after) > size - (mode == FAL_PAD_REFLECT))
            return true;
    }
    return false;
}

void fal_problem_shape(const Problem *problem, Role role, int64_t shape[DIMS])
{
    const int64_t inputs = problem->groups * problem->in_channels;
    const int64_t outputs = problem->groups * problem->out_channels;
    shape[BATCH] = role == WEIGHT ? outputs : problem->batch;
    shape[CHANNEL] = role == WEIGHT ? problem->in_channels : role == INPUT ? inputs : outputs;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        shape[SPATIAL + a] = role == WEIGHT  ? axis->taps
                             : role == INPUT ? axis->input
                                             : axis->output;
    }
}

int64_t fal_problem_taps(const Problem *problem)
{
    int64_t taps = 1;
    for (int a = 0; a < AXES; a++)
        taps *= problem->axes[a].taps;
    return taps;
}

int64_t fal_weight_elements(const Problem *problem)
{
    return problem->groups * problem->out_channels * problem->in_channels *
           fal_problem_taps(problem);
}

int fal_dense_vector(const Layout *layout, int dim)
{
    if (layout->strides[dim] != 1)
        return 1;
    int64_t bits = layout->alignment / (int64_t)fal_type_size(layout->type);
    for (int other = 0; other < DIMS; other++)
        if (other != dim)
            bits |= layout->strides[other];
    return (int)(bits & -bits);
}

static double count_elements(const Problem *problem, Role role)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    double count = 1;
    for (int d = 0; d < DIMS; d++)
        count *= (double)shape[d];
    return count;
}

double fal_problem_flops(const Problem *problem)
{
    return 2 * count_elements(problem, OUTPUT) * (double)problem->in_channels *
           (double)fal_problem_taps(problem);
}

double fal_role_bytes(const Problem *problem, Role role)
{
    return count_elements(problem, role) * (double)fal_type_size(problem->layouts[role].type);
}

double fal_problem_bytes(const Problem *problem)
{
    double bytes = 0;
    for (Role role = INPUT; role <= OUTPUT; role++)
        bytes += fal_role_bytes(problem, role);
    return bytes;
}

int fal_sort_dims(const int64_t shape[DIMS], const int64_t strides[DIMS], int order[DIMS])
{
    int count = 0;
    for (int d = DIMS - 1; d >= 0; d--) {
        if (shape[d] <= 1)
            continue;
        int place = count++;
        for (; place > 0 && llabs(strides[order[place - 1]]) > llabs(strides[d]); place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
    return count;
}
