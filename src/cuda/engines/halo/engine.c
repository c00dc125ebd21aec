/* Dense layers with stride 1 on Hopper. An input tile and its halo are loaded into shared memory
 * once, and all taps reuse them. See README.md. */
#include "cuda/device/hopper.h"
#include "cuda/engines/halo/passes.h"
#include "cuda/stages/epilogue_moments.h"
#include "cuda/stages/staging.h"

enum { MAX_TAPS = 64 }; /* on an axis; the tilings refuse far sooner, but must not overflow first */

const char *fal_halo_check_limits(const Problem *problem)
{
    for (int i = 0; i < AXES; i++)
        if (problem->axes[i].taps > MAX_TAPS)
            return "the filter has too many taps";
    if ((problem->pass != FAL_INPUT_GRAD && fal_load_order(problem, INPUT) == ORDER_ANY) ||
        (problem->pass != FAL_FORWARD && fal_load_order(problem, OUTPUT) == ORDER_ANY))
        return "it needs positive strides, and dense rows or channels that start on 16 bytes";
    return NULL;
}

static const Implementation *in_place(const Problem *problem)
{
    return problem->pass == FAL_WEIGHT_GRAD ? &fal_halo_weight_grad : &fal_halo_forward;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    const char *reason = fal_hopper_check_limits(problem);
    if (reason)
        return reason;
    if (has_input_norm(problem) &&
        (problem->type == FAL_FLOAT32 || fal_load_order(problem, INPUT) != ORDER_LAST))
        return "it normalises only 16-bit inputs with channels last";
    if (problem->type != FAL_FLOAT32)
        return fal_staged_check_limits(in_place(problem), problem, device);
    if (has_moments(problem))
        return "in TF32 its epilogue gives no moments";
    /* In TF32, `portable` is faster than a copy, and fills K with taps where channels are few. */
    if (source_channels(problem) < 8)
        return "in TF32 it needs 8 channels or more";
    return in_place(problem)->check_limits(problem, device);
}

STAGED_IMPLEMENTATION(forward, fal_halo_forward, check_limits, fal_copies_stay_cached,
                      CAN_16_BIT | CAN_TF32 | CAN_STRICT | CAN_DILATION | CAN_EPILOGUE |
                          CAN_MOMENTS | CAN_INPUT_NORM | CAN_WIDE_WEIGHTS,
                      HOPPER, HOPPER);

/* wgmma cannot transpose TF32 operands, which the weight gradient would need. That pass also
 * multiplies pixels at the border by zeros, so it is not strict. */
STAGED_IMPLEMENTATION(weight_grad, fal_halo_weight_grad, check_limits, fal_copies_stay_cached,
                      CAN_16_BIT | CAN_DILATION | CAN_EPILOGUE, HOPPER, HOPPER);

const Engine fal_gpu_halo = {
    .name = "halo",
    .passes = {&forward, &forward, &weight_grad},
    .stand_in = fal_hopper_stand_in,
};
