#include "shared/upsample/rewrite.h"

#include "shared/layouts.h"

bool fal_can_sum_weights(const Problem *problem)
{
    if (problem->precision == FAL_PRECISION_STRICT || problem->padding_mode != FAL_PAD_ZEROS ||
        problem->padding_filled || problem->skips_zero_taps)
        return false;
    double taps = 1;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        const bool upsampled = problem->upsample[a] > 1;
        /* Padding as wide as the filter's reach would become negative. */
        if (axis->stride > 1 || axis->before >= axis_reach(axis) ||
            (upsampled && axis->dilation > 1))
            return false;
        taps *= (double)(axis->taps + upsampled);
    }
    return taps <= MAX_SUMMED_TAPS;
}

static Problem without_upsampling(const Problem *problem)
{
    Problem inner = *problem;
    for (int a = 0; a < AXES; a++) {
        inner.axes[a].input = upsampled_size(problem, a);
        inner.upsample[a] = 1;
    }
    return inner;
}

/* The strided layer that leads from the problem's output to its input. The forward pass is its
 * input gradient, and the input gradient its forward pass. */
static Problem transposed(const Problem *problem)
{
    Problem inner = without_upsampling(problem);
    if (problem->pass != FAL_WEIGHT_GRAD)
        inner.pass = problem->pass == FAL_FORWARD ? FAL_INPUT_GRAD : FAL_FORWARD;
    inner.in_channels = problem->out_channels;
    inner.out_channels = problem->in_channels;
    inner.layouts[INPUT] = problem->layouts[OUTPUT];
    inner.layouts[OUTPUT] = problem->layouts[INPUT];
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        inner.axes[a] = (Axis){.input = axis->output,
                               .output = axis->input,
                               .taps = axis->taps + problem->upsample[a] - 1,
                               .stride = axis->input > 1 ? problem->upsample[a] : 1,
                               .dilation = axis->dilation,
                               .before = axis_reach(axis) - 1 - axis->before};
    }
    return inner;
}

/* A plain copy of one problem's tensor to another's, without its axes. If that is the other's
 * result, it gets the epilogue. */
static Resampling copy_between(const Problem *from, const Problem *to, Role role)
{
    int64_t shape[DIMS];
    fal_problem_shape(to, role, shape);
    Resampling resampling = {
        .problem = {.pass = FAL_FORWARD,
                    .type = to->type,
                    .threads = to->threads,
                    .upsample = {1, 1, 1},
                    .batch = shape[BATCH],
                    .groups = 1,
                    .in_channels = shape[CHANNEL],
                    .out_channels = shape[CHANNEL],
                    .layouts = {[INPUT] = from->layouts[role], [OUTPUT] = to->layouts[role]}},
        .groups = 1,
    };
    if (role == result_role(to)) {
        resampling.problem.scaled = to->scaled;
        resampling.problem.layouts[ADDEND] = to->layouts[ADDEND];
    }
    return resampling;
}

/* Exchanges the channels, flips the taps, and adds neighbouring taps along an upsampled axis. That
 * turns weights into summed weights, and the gradient of those into the gradient of the weights. */
static Resampling resampling_of_weights(const Problem *from, const Problem *to)
{
    Resampling resampling = copy_between(from, to, WEIGHT);
    const int64_t *strides = from->layouts[WEIGHT].strides;
    int64_t *read = resampling.problem.layouts[INPUT].strides;
    resampling.problem.batch = to->out_channels;
    resampling.groups = to->groups;
    resampling.group_stride = to->groups > 1 ? from->out_channels * strides[0] : 0;
    read[0] = to->out_channels > 1 ? strides[1] : 0;
    read[1] = to->in_channels > 1 ? strides[0] : 0;
    for (int a = 0; a < AXES; a++) {
        const int64_t input = from->axes[a].taps;
        const int64_t output = to->axes[a].taps;
        resampling.problem.axes[a] =
            (Axis){input,       output,        .taps = input == output ? 1 : 2,
                   .stride = 1, .dilation = 1, .before = output > input};
        resampling.origin += (input - 1) * strides[SPATIAL + a];
        read[SPATIAL + a] = -strides[SPATIAL + a];
    }
    return resampling;
}

/* Repeats the input, or adds up the gradients of its repeats. */
static Resampling resampling_of_inputs(const Problem *from, const Problem *to)
{
    Resampling resampling = copy_between(from, to, INPUT);
    for (int a = 0; a < AXES; a++) {
        resampling.problem.upsample[a] = from->upsample[a];
        resampling.problem.axes[a] =
            (Axis){from->axes[a].input, to->axes[a].input, .taps = to->upsample[a],
                   .stride = to->upsample[a], .dilation = 1};
    }
    return resampling;
}

Rewrite fal_upsample_rewrite(const Problem *problem, Role replaced)
{
    const bool summed = replaced == WEIGHT;
    Rewrite rewrite = {.inner = summed ? transposed(problem) : without_upsampling(problem),
                       .replaced = replaced};
    Problem *inner = &rewrite.inner;
    const bool written = replaced == result_role(problem);
    if (written)
        *inner = fal_without_epilogue(inner);
    /* Hopper's implicit GEMM reads channels-last weights in place. */
    const bool channels_inner = summed || fal_channels_inner(&problem->layouts[INPUT]);
    rewrite.bytes = fal_make_dense(inner, replaced, inner->layouts[replaced].type, channels_inner);
    const Problem *from = written ? inner : problem;
    const Problem *to = written ? problem : inner;
    rewrite.resampling = summed ? resampling_of_weights(from, to) : resampling_of_inputs(from, to);
    return rewrite;
}
