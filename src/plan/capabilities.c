#include "plan/capabilities.h"

#include "base/integers.h"

const char *fal_missing_capability(const Capabilities *can, const Problem *problem, int arch)
{
    if (arch < can->min_arch)
        return "it needs a newer GPU";
    if (can->max_arch && arch > can->max_arch)
        return "it uses instructions that this GPU no longer has";

    bool strided = false;
    bool dilated = false;
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++) {
        strided |= axis->stride > 1;
        dilated |= axis->dilation > 1;
    }
    const bool tf32 = problem->precision == FAL_PRECISION_TF32;
    const bool empty =
        problem->batch == 0 || problem->in_channels == 0 || problem->out_channels == 0;
    const Role result = result_role(problem);
    const bool widens = result != WEIGHT && problem->layouts[result].type == FAL_FLOAT32 &&
                        problem->type != FAL_FLOAT32;
    const struct {
        Feature feature;
        bool needed;
        const char *reason;
    } needs[] = {
        {CAN_FLOAT64, problem->type == FAL_FLOAT64, "it has no float64"},
        {CAN_TF32, tf32, "it has no float32, nor TF32, in this pass"},
        {CAN_FLOAT32, problem->type == FAL_FLOAT32 && !tf32, "it has no full float32"},
        {CAN_FLOAT16, problem->type == FAL_FLOAT16, "it has no float16"},
        {CAN_BFLOAT16, problem->type == FAL_BFLOAT16, "it has no bfloat16"},
        {CAN_STRICT, problem->precision == FAL_PRECISION_STRICT,
         "it does not form the plain sums that strict precision asks for"},
        {CAN_GROUPS, problem->groups > 1, "it needs a single group"},
        {CAN_STRIDE, strided, "it needs stride 1"},
        {CAN_DILATION, dilated, "it needs dilation 1"},
        {CAN_PADDING_MODES, problem->padding_mode != FAL_PAD_ZEROS, "it pads with zeros only"},
        {CAN_EMPTY_SUM, empty, "the sum is empty"},
        {CAN_SCALE, problem->scaled, "it takes no alpha"},
        {CAN_BIAS, problem->layouts[BIAS].type, "it takes no bias"},
        {CAN_ADDEND, problem->layouts[ADDEND].type, "it takes no addend"},
        {CAN_ACTIVATION, problem->activation, "it takes no activation"},
        {CAN_CHANNEL_SCALE, problem->layouts[SCALE].type, "it takes no scale"},
        {CAN_ACTIVATION_WEIGHT, problem->layouts[ACTIVATION_WEIGHT].type,
         "it takes no activation weight"},
        {CAN_MOMENTS, problem->layouts[MOMENTS].type, "it gives no moments"},
        {CAN_INPUT_NORM, has_input_norm(problem), "it does not normalise as it loads"},
        {CAN_UPSAMPLE, has_upsampling(problem), "it does not upsample"},
        {CAN_WIDE_PADDING, fal_has_wide_padding(problem), "the padding is wider than the input"},
        {CAN_PADDING_VALUE, problem->padding_filled, "it takes no padding value"},
        {CAN_SKIP_ZERO_TAPS, problem->skips_zero_taps, "it does not skip zero taps"},
        {CAN_WIDE_WEIGHTS, has_wide_weights(problem), "it does not round weights"},
        {CAN_WIDE_RESULT, widens, "its result has the operands' type"},
    };
    const unsigned implied = is_norm_problem(problem) ? ~(unsigned)CAN_ALL_TYPES : 0;
    for (int i = 0; i < COUNT_OF(needs); i++)
        if (needs[i].needed && !((can->features | implied) & needs[i].feature))
            return needs[i].reason;
    return NULL;
}
