/* Dense layers on Hopper as implicit GEMM, with TMA in im2col mode. See README.md. */
#include "cuda/device/hopper.h"
#include "cuda/engines/implicit/forward_pass.h"
#include "cuda/engines/implicit/passes.h"
#include "cuda/stages/arrange.h"
#include "cuda/stages/epilogue_moments.h"
#include "cuda/stages/staging.h"

static const Implementation *in_place(const Problem *problem)
{
    return problem->pass == FAL_WEIGHT_GRAD ? &fal_implicit_weight_grad : &fal_implicit_forward;
}

/* A copy of the source pays only if several windows read each element. And only `portable`
 * writes more phases of a row together than the scratch holds. */
static bool suits_tf32(const Problem *problem)
{
    if (problem->pass == FAL_WEIGHT_GRAD)
        return true;
    if (problem->pass == FAL_INPUT_GRAD && problem->axes[WIDTH].stride > MAX_FLOAT_PHASES &&
        !fal_channels_inner(&problem->layouts[INPUT]))
        return false;
    bool overlap = false;
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++)
        overlap = overlap || axis->taps > axis->stride;
    return overlap || fal_load_order(problem, source_role(problem)) == ORDER_LAST;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    if (problem->type == FAL_FLOAT32 && !suits_tf32(problem))
        return "in TF32 it leaves this layout to portable";
    if (problem->type == FAL_FLOAT32 && has_moments(problem))
        return "in TF32 its epilogue gives no moments";
    const char *reason = fal_hopper_check_limits(problem);
    return reason ? reason : fal_staged_check_limits(in_place(problem), problem, device);
}

STAGED_IMPLEMENTATION(forward, fal_implicit_forward, check_limits, fal_copies_stay_cached,
                      CAN_16_BIT | CAN_TF32 | CAN_STRICT | CAN_STRIDE | CAN_DILATION |
                          CAN_EPILOGUE | CAN_MOMENTS | CAN_WIDE_WEIGHTS,
                      HOPPER, HOPPER);

STAGED_IMPLEMENTATION(weight_grad, fal_implicit_weight_grad, check_limits, fal_copies_stay_cached,
                      CAN_16_BIT | CAN_TF32 | CAN_STRICT | CAN_STRIDE | CAN_DILATION | CAN_EPILOGUE,
                      HOPPER, HOPPER);

const Engine fal_gpu_implicit = {
    .name = "implicit",
    .passes = {&forward, &forward, &weight_grad},
    .stand_in = fal_hopper_stand_in,
};
