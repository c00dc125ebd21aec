#include "cuda/device/views.h"

#include "base/integers.h"

#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours " is not " #theirs)
SAME(TYPE_FLOAT64, FAL_FLOAT64);
SAME(TYPE_FLOAT32, FAL_FLOAT32);
SAME(TYPE_FLOAT16, FAL_FLOAT16);
SAME(TYPE_BFLOAT16, FAL_BFLOAT16);
SAME(ACTIVATION_RELU, FAL_ACTIVATION_RELU);
SAME(ACTIVATION_LEAKY_RELU, FAL_ACTIVATION_LEAKY_RELU);
SAME(ACTIVATION_SILU, FAL_ACTIVATION_SILU);
SAME(ACTIVATION_GELU, FAL_ACTIVATION_GELU);
SAME(ACTIVATION_GELU_TANH, FAL_ACTIVATION_GELU_TANH);
SAME(ACTIVATION_PRELU, FAL_ACTIVATION_PRELU);
SAME(ACTIVATION_SNAKE, FAL_ACTIVATION_SNAKE);
SAME(PAD_REFLECT, FAL_PAD_REFLECT);
SAME(PAD_REPLICATE, FAL_PAD_REPLICATE);
SAME(PAD_CIRCULAR, FAL_PAD_CIRCULAR);
SAME(PAD_SYMMETRIC, FAL_PAD_SYMMETRIC);

View fal_view(const Problem *problem, const Operands *operands, Role role)
{
    const Layout *layout = &problem->layouts[role];
    View view = {.data = layout->type ? operands->data[role] : NULL};
    for (int dim = 0; dim < DIMS; dim++)
        view.strides[dim] = layout->strides[dim];
    return view;
}

static PerChannel per_channel(const Problem *problem, const Operands *operands, Role role)
{
    const View view = fal_view(problem, operands, role);
    return (PerChannel){view.data, view.strides[CHANNEL]};
}

static Scalar scalar_of(const Problem *problem, double value)
{
    return problem->type == FAL_FLOAT64 ? (Scalar){.f64 = value} : (Scalar){.f32 = (float)value};
}

static EpilogueChain chain_of(const Problem *problem)
{
    return (EpilogueChain){
        .scaled = problem->scaled != 0,
        .bias_type = (int)problem->layouts[BIAS].type,
        .has_addend = problem->layouts[ADDEND].type != 0,
        .activation = (int)problem->activation,
        .result_type = (int)problem->layouts[result_role(problem)].type,
        .scale_type = (int)problem->layouts[SCALE].type,
        .activation_weight_type = (int)problem->layouts[ACTIVATION_WEIGHT].type,
    };
}

EpilogueParams fal_epilogue_params(const Problem *problem, const Operands *operands)
{
    EpilogueChain chain = chain_of(problem);
    chain.has_addend = chain.has_addend && operands->data[ADDEND];
    return (EpilogueParams){
        .out = fal_view(problem, operands, result_role(problem)),
        .addend = fal_view(problem, operands, ADDEND),
        .bias = per_channel(problem, operands, BIAS),
        .scale = per_channel(problem, operands, SCALE),
        .activation_weight = per_channel(problem, operands, ACTIVATION_WEIGHT),
        .alpha = scalar_of(problem, operands->alpha),
        .beta = scalar_of(problem, operands->beta),
        .negative_slope = scalar_of(problem, operands->negative_slope),
        .chain = chain,
    };
}

void fal_source_define_epilogue(Source *source, const Problem *problem)
{
    const EpilogueChain chain = chain_of(problem);
    const Constant constants[] = {
        {"SCALED", chain.scaled},
        {"BIAS_TYPE", chain.bias_type},
        {"HAS_ADDEND", chain.has_addend},
        {"ACTIVATION", chain.activation},
        {"RESULT_TYPE", chain.result_type},
        {"SCALE_TYPE", chain.scale_type},
        {"ACTIVATION_WEIGHT_TYPE", chain.activation_weight_type},
        {"HAS_MOMENTS", problem->layouts[MOMENTS].type != 0},
    };
    fal_source_print(source, "#define FIXED_EPILOGUE\n");
    fal_source_define_all(source, constants, COUNT_OF(constants));
    source->loads_bias = chain.bias_type || chain.scale_type || chain.activation_weight_type;
}

Divisor fal_divisor(int64_t value)
{
    unsigned shift = 0;
    while ((INT64_C(1) << shift) < value)
        shift++;
    const int64_t excess = (INT64_C(1) << shift) - value;
    return (Divisor){(unsigned)value, (unsigned)((excess << 32) / value + 1), shift};
}
