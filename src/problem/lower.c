#include "problem/lower.h"

#include "base/error.h"
#include "problem/input_norm.h"
#include "problem/layer.h"

enum { LAYER_ROLES = MOMENTS + 1 };

/* What the one-call functions call their tensors. Requests use the forward pass's names. */
static const char *const names[][LAYER_ROLES] = {
    [FAL_FORWARD] = {"input", "weight", "output", "bias", "addend", "scale", "activation_weight",
                     "moments"},
    [FAL_INPUT_GRAD] = {"input_grad", "weight", "output_grad", NULL, "addend"},
    [FAL_WEIGHT_GRAD] = {"input", "weight_grad", "output_grad", NULL, "addend"},
    [FAL_BIAS_GRAD] = {NULL, NULL, "output_grad", "bias_grad", "addend"},
};

static const Role results[] = {
    [FAL_FORWARD] = OUTPUT,
    [FAL_INPUT_GRAD] = INPUT,
    [FAL_WEIGHT_GRAD] = WEIGHT,
    [FAL_BIAS_GRAD] = BIAS,
};

/* A request on its way down. Roles here are the caller's. */
typedef struct {
    const fal_request *request;
    const fal_options *options;
    bool one_call;
    Named tensors[LAYER_ROLES]; /* with NULL for those that the pass does not use */
    Layer layer;
} Lowering;

/* ---- Checks ---------------------------------------------------------------------------------- */

static fal_status gather_tensors(Lowering *lowering)
{
    const fal_request *request = lowering->request;
    const fal_options *options = lowering->options;
    const fal_tensor *given[LAYER_ROLES] = {request->input,
                                            request->weight,
                                            request->output,
                                            request->bias,
                                            options->addend,
                                            options->scale,
                                            options->activation_weight,
                                            options->moments};
    for (int role = 0; role < LAYER_ROLES; role++) {
        const bool optional = role >= BIAS && role != (int)results[request->pass];
        const bool used = names[request->pass][role] && (given[role] || !optional);
        Named *named = &lowering->tensors[role];
        named->name = names[lowering->one_call ? request->pass : FAL_FORWARD][role];
        named->tensor = used ? given[role] : NULL;
        if (used)
            TRY(fal_tensor_check(*named));
    }
    return FAL_OK;
}

/* The first of the tensors that are multiplied, whose type the others follow. */
static Named first_operand(const Lowering *lowering)
{
    const fal_pass pass = lowering->request->pass;
    return lowering->tensors[pass == FAL_FORWARD || pass == FAL_WEIGHT_GRAD ? INPUT : OUTPUT];
}

static fal_status check_types(const Lowering *lowering)
{
    const Named *tensors = lowering->tensors;
    for (Role role = INPUT; role <= OUTPUT; role++)
        if (tensors[role].tensor)
            TRY(fal_tensor_check_type(tensors[role], first_operand(lowering), role == WEIGHT));
    return FAL_OK;
}

/* The bias gradient is the weight gradient of a pointwise layer with one input channel. */
static fal_status describe_bias_grad(Named output, Layer *layer)
{
    const fal_tensor *tensor = output.tensor;
    if (tensor->rank <= SPATIAL || tensor->rank > DIMS)
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s of rank %d, but must have rank 3, 4 or 5: batch, channel, "
                    "then the spatial axes",
                    output.name, SHAPE_TEXT(tensor), tensor->rank);
    TRY(fal_layer_check_image(output, output));
    *layer = (Layer){
        .conv = FAL_CONV_INIT,
        .axis_count = tensor->rank - SPATIAL,
        .batched = true,
        .batch = tensor->shape[BATCH],
        .in_channels = 1,
        .out_channels = tensor->shape[CHANNEL],
    };
    for (int a = 0; a < layer->axis_count; a++) {
        const int64_t size = tensor->shape[SPATIAL + a];
        layer->axes[a] = (Axis){size, size, .taps = 1, .stride = 1, .dilation = 1};
    }
    return FAL_OK;
}

static fal_status check_shapes(Lowering *lowering)
{
    const fal_request *request = lowering->request;
    const Named *tensors = lowering->tensors;
    Layer *layer = &lowering->layer;
    TRY(request->pass == FAL_BIAS_GRAD ? describe_bias_grad(tensors[OUTPUT], layer)
                                       : fal_layer_match(request->conv, tensors[INPUT],
                                                         tensors[WEIGHT], tensors[OUTPUT], layer));

    const Channels channels = {tensors[OUTPUT].name, layer->batch, layer->out_channels,
                               first_operand(lowering)};
    TRY(fal_check_per_channel(tensors[BIAS], &channels));
    if (tensors[ADDEND].tensor)
        TRY(fal_tensor_check_like(tensors[ADDEND], tensors[results[request->pass]]));
    if (request->pass != FAL_FORWARD)
        return fal_refuse_forward_options(lowering->options, "a gradient");
    TRY(fal_check_per_channel(tensors[SCALE], &channels));
    TRY(fal_check_activation_weight(lowering->options->activation, tensors[ACTIVATION_WEIGHT],
                                    &channels));
    return fal_check_moments(tensors[MOMENTS], &channels);
}

/* ---- Lowering -------------------------------------------------------------------------------- */

static void lower_geometry(const Layer *layer, Problem *problem)
{
    const bool transposed = layer->conv.transposed;
    problem->batch = layer->batch;
    problem->groups = layer->conv.groups;
    problem->in_channels =
        (transposed ? layer->out_channels : layer->in_channels) / problem->groups;
    problem->out_channels =
        (transposed ? layer->in_channels : layer->out_channels) / problem->groups;

    const int missing = AXES - layer->axis_count;
    bool padded = false;
    for (int a = missing; a < AXES; a++) {
        const Axis *given = &layer->axes[a - missing];
        Axis *axis = &problem->axes[a];
        *axis = *given;
        if (transposed) {
            axis->input = given->output;
            axis->output = given->input;
        }
        if (axis->taps == 1)
            axis->dilation = 1;
        if (axis->output == 1)
            axis->stride = 1;
        problem->upsample[a] = (int32_t)upsampling(&layer->conv, a - missing);
        padded |= axis->before > 0 || axis_span(axis) > upsampled_size(problem, a);
    }
    /* What the padding holds matters only if a window leaves the input. */
    problem->padding_mode = padded ? layer->conv.padding_mode : FAL_PAD_ZEROS;
    problem->padding_filled =
        padded && layer->conv.padding_value != 0 && problem->pass != FAL_INPUT_GRAD;
    problem->skips_zero_taps = layer->conv.skip_zero_taps && problem->pass == FAL_FORWARD;
}

/* Puts the caller's tensor `source` into the problem's `role`. */
static void lower_tensor(const Lowering *lowering, Role source, Role role, Call *call)
{
    if (!lowering->tensors[source].tensor)
        return;
    const bool is_weight = (role == ADDEND ? result_role(&call->goal.problem) : role) == WEIGHT;
    const Layer *layer = &lowering->layer;
    fal_call_add(&(Placement){lowering->tensors[source], source, layer->axis_count,
                              is_weight && layer->conv.flip, lowering->request->alignment},
                 role, call);
}

static void lower_tensors(const Lowering *lowering, Call *call)
{
    const fal_pass pass = lowering->request->pass;
    const Named *tensors = lowering->tensors;
    const Layer *layer = &lowering->layer;
    lower_tensor(lowering, INPUT, layer->conv.transposed ? OUTPUT : INPUT, call);
    lower_tensor(lowering, OUTPUT, layer->conv.transposed ? INPUT : OUTPUT, call);
    lower_tensor(lowering, WEIGHT, WEIGHT, call);
    lower_tensor(lowering, BIAS, pass == FAL_BIAS_GRAD ? WEIGHT : BIAS, call);
    if (lowering->options->beta != 0)
        lower_tensor(lowering, tensors[ADDEND].tensor ? ADDEND : results[pass], ADDEND, call);
    for (Role role = SCALE; role <= MOMENTS; role++)
        lower_tensor(lowering, role, role, call);

    Problem *problem = &call->goal.problem;
    if (has_wide_weights(problem) && fal_weight_elements(problem) == 0)
        problem->layouts[WEIGHT].type = problem->type;
    const fal_tensor *slopes = tensors[ACTIVATION_WEIGHT].tensor;
    const fal_tensor *moments = tensors[MOMENTS].tensor;
    problem->shared_activation_weight = slopes && slopes->shape[0] < layer->out_channels;
    problem->batch_moments = moments && moments->shape[1] < layer->batch;
    call->results = call->tensors & (ROLE(result_role(problem)) | ROLE(MOMENTS));
}

static fal_pass lower_pass(fal_pass pass, bool transposed)
{
    if (transposed && pass == FAL_FORWARD)
        return FAL_INPUT_GRAD;
    return transposed && pass == FAL_INPUT_GRAD ? FAL_FORWARD : pass;
}

fal_status fal_lower_layer(const fal_request *request, const fal_options *options, bool one_call,
                           Call *call)
{
    Lowering lowering = {.request = request, .options = options, .one_call = one_call};
    TRY(gather_tensors(&lowering));
    TRY(check_types(&lowering));
    TRY(check_shapes(&lowering));

    fal_call_start(options, call);
    Problem *problem = &call->goal.problem;
    problem->pass = lower_pass(request->pass, lowering.layer.conv.transposed);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every pass has that operand */
    problem->type = first_operand(&lowering).tensor->type;
    if (options->precision != FAL_PRECISION_TF32 || problem->type == FAL_FLOAT32)
        problem->precision = options->precision;
    lower_geometry(&lowering.layer, problem);
    call->padding_value = problem->padding_filled ? lowering.layer.conv.padding_value : 0;
    lower_tensors(&lowering, call);
    const Channels input = {"input", problem->batch, lowering.layer.in_channels,
                            first_operand(&lowering)};
    TRY(fal_lower_input_norm(options->input_norm, &input, request->alignment, call));
    fal_call_set_limit(options, call);
    return fal_check_distinct(lowering.tensors[results[request->pass]]);
}
