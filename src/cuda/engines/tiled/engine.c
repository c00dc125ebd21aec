/* 16-bit layers on any GPU with mma.sync. A tile and its halo enter shared memory once, and all
 * taps reuse them. This file has what the passes share. */
#include "cuda/engines/tiled/engine.h"

#include "base/integers.h"
#include "cuda/device/hopper.h"
#include "cuda/engines/tiled/tile.h"
#include "cuda/stages/epilogue_moments.h"
#include "cuda/stages/staging.h"

const char *fal_tiled_check_limits(const Problem *problem)
{
    if (problem->groups * max64(problem->in_channels, problem->out_channels) > 1 << 30)
        return "there are more than 2^30 channels";
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        if (axis->taps > MAX_TILED_TAPS)
            return "the filter has too many taps";
        if (axis->stride > MAX_TILED_STEP / axis->dilation)
            return "the stride or the dilation is too large";
    }
    return NULL;
}

/* Sequences come in all lengths, and each alignment of their rows would be a kernel of its own. So
 * they count as aligned to 16 bytes or not at all. */
static void round_alignment(Problem *problem, Role role)
{
    Layout *layout = &problem->layouts[role];
    const Axis *axis = &problem->axes[WIDTH];
    const bool is_input = role == INPUT || (role == ADDEND && problem->pass == FAL_INPUT_GRAD);
    const int64_t length = is_input ? axis->input : axis->output;
    if (layout->strides[SPATIAL + WIDTH] == 1 &&
        (length % CELL != 0 || fal_dense_vector(layout, SPATIAL + WIDTH) < CELL))
        layout->alignment = (int)fal_type_size(layout->type);
}

/* With moments or an input norm for each sample, no tile may span two. So the batch stays outside
 * the axes. */
static Problem arrange_each_sample(const Problem *problem)
{
    Problem sample = *problem;
    sample.batch = 1;
    sample = fal_arrange(&sample);
    sample.batch = problem->batch;
    for (Role role = 0; role < ROLES; role++)
        sample.layouts[role].strides[BATCH] = problem->layouts[role].strides[BATCH];
    return sample;
}

Problem fal_tiled_arrange(const Problem *problem)
{
    const bool by_sample =
        (has_moments(problem) && !problem->batch_moments) || problem->norm == FAL_NORM_GROUP;
    Problem arranged = by_sample ? arrange_each_sample(problem) : fal_arrange(problem);
    for (Role role = 0; role < ROLES && fal_is_sequence(&arranged); role++)
        if (has_batch(problem, role))
            round_alignment(&arranged, role);
    return arranged;
}

/* A wide dense layer reads each element often enough to repay a channels-last copy. On Hopper,
 * other engines take such layers. */
static bool is_worth_copying(const Problem *problem, const Device *device, size_t bytes)
{
    enum { WIDE = 64 };
    (void)bytes;
    return device->arch != HOPPER && problem->groups == 1 && fal_problem_taps(problem) > 1 &&
           min64(problem->in_channels, problem->out_channels) >= WIDE;
}

static const char *check_weight_grad(const Problem *problem, const Device *device)
{
    return fal_tiled_weight_grad.check_limits(problem, device);
}

/* It multiplies pixels at the border by zeros, so it is not strict. */
STAGED_IMPLEMENTATION(weight_grad, fal_tiled_weight_grad, check_weight_grad, is_worth_copying,
                      CAN_16_BIT | CAN_GEOMETRY | CAN_EPILOGUE, .min_arch = 80);

const Engine fal_gpu_tiled = {
    .name = "tiled",
    .passes = {&fal_tiled_forward, &fal_tiled_forward, &weight_grad},
};
