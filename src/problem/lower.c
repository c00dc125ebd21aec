#include "problem/lower.h"

#include "base/error.h"
#include "base/integers.h"
#include "problem/layer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const int64_t least_default_limit = INT64_C(256) << 20;

/* What the one-call functions call their tensors. Requests use the forward pass's names. */
static const char *const names[][ROLES] = {
    [FAL_FORWARD] = {"input", "weight", "output", "bias", "addend"},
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
    Named tensors[ROLES]; /* with NULL for those that the pass does not use */
    Layer layer;
} Lowering;

/* ---- Checks ---------------------------------------------------------------------------------- */

static fal_status gather_tensors(Lowering *lowering)
{
    const fal_request *request = lowering->request;
    const fal_tensor *given[ROLES] = {request->input, request->weight, request->output,
                                      request->bias, lowering->options->addend};
    for (Role role = 0; role < ROLES; role++) {
        const bool optional = role >= BIAS && role != results[request->pass];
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
    const Role result = results[lowering->request->pass];
    for (Role role = INPUT; role <= BIAS; role++)
        if (tensors[role].tensor)
            TRY(fal_tensor_check_type(tensors[role], first_operand(lowering),
                                      role == BIAS || (role == WEIGHT && result == WEIGHT)));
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

    const fal_tensor *bias = tensors[BIAS].tensor;
    if (bias && (bias->rank != 1 || bias->shape[0] != layer->out_channels))
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s, but must be (%" PRId64 "), one value for each channel of %s",
                    tensors[BIAS].name, SHAPE_TEXT(bias), layer->out_channels,
                    tensors[OUTPUT].name);
    if (tensors[ADDEND].tensor)
        TRY(fal_tensor_check_like(tensors[ADDEND], tensors[results[request->pass]]));
    return FAL_OK;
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

    for (int a = 0; a < AXES; a++)
        problem->upsample[a] = 1;
    const int missing = AXES - layer->axis_count;
    for (int a = 0; a < missing; a++)
        problem->axes[a] = (Axis){1, 1, .taps = 1, .stride = 1, .dilation = 1};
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
        /* The padding mode matters only if a window leaves the input. */
        if (axis_is_padded(axis))
            problem->padding_mode = layer->conv.padding_mode;
    }
}

/* The problem's dimension for axis `d` of the tensor in `role`. */
static int place_axis(const fal_tensor *tensor, int d, Role role, const Layer *layer)
{
    if (tensor->rank == 1)
        return role == BIAS ? CHANNEL : 0; /* the bias gradient is a weight */
    const int from_end = tensor->rank - d;
    return from_end <= layer->axis_count ? DIMS - from_end : SPATIAL + layer->axis_count - from_end;
}

static int32_t find_alignment(const Lowering *lowering, const Argument *argument, int64_t element)
{
    const size_t promised = lowering->request->alignment;
    const void *given = lowering->tensors[argument->source].tensor->data;
    const uintptr_t base = promised == FAL_ALIGNMENT_AS_GIVEN ? (uintptr_t)given : promised;
    const uintptr_t bits = base | (uintptr_t)argument->shift | MAX_ALIGNMENT;
    return (int32_t)max64((int64_t)(bits & -bits), element);
}

/* Puts the caller's tensor `source` into the problem's `role`. */
static void lower_tensor(const Lowering *lowering, Role source, Role role, Call *call)
{
    const fal_tensor *tensor = lowering->tensors[source].tensor;
    if (!tensor)
        return;
    Problem *problem = &call->goal.problem;
    Layout *layout = &problem->layouts[role];
    layout->type = tensor->type;
    layout->alignment = MAX_ALIGNMENT;
    if (fal_tensor_elements(tensor) == 0)
        return;

    const int64_t element = (int64_t)fal_type_size(tensor->type);
    const bool is_weight = (role == ADDEND ? result_role(problem) : role) == WEIGHT;
    Argument *argument = &call->arguments[role];
    *argument = (Argument){lowering->tensors[source].name, source, .span = element};
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] == 1)
            continue;
        const int dimension = place_axis(tensor, d, role, &lowering->layer);
        const bool flipped = is_weight && lowering->layer.conv.flip && dimension >= SPATIAL;
        const int64_t to_last = (tensor->shape[d] - 1) * element * tensor->strides[d];
        layout->strides[dimension] = flipped ? -tensor->strides[d] : tensor->strides[d];
        argument->shift += flipped ? to_last : 0;
        argument->low += min64(to_last, 0);
        argument->span += llabs(to_last);
    }
    layout->alignment = find_alignment(lowering, argument, element);
}

static void lower_tensors(const Lowering *lowering, Call *call)
{
    const fal_pass pass = lowering->request->pass;
    const bool transposed = lowering->layer.conv.transposed;
    lower_tensor(lowering, INPUT, transposed ? OUTPUT : INPUT, call);
    lower_tensor(lowering, OUTPUT, transposed ? INPUT : OUTPUT, call);
    lower_tensor(lowering, WEIGHT, WEIGHT, call);
    lower_tensor(lowering, BIAS, pass == FAL_BIAS_GRAD ? WEIGHT : BIAS, call);
    if (lowering->options->beta != 0)
        lower_tensor(lowering, lowering->tensors[ADDEND].tensor ? ADDEND : results[pass], ADDEND,
                     call);
}

static fal_pass lower_pass(fal_pass pass, bool transposed)
{
    if (transposed && pass == FAL_FORWARD)
        return FAL_INPUT_GRAD;
    return transposed && pass == FAL_INPUT_GRAD ? FAL_FORWARD : pass;
}

size_t fal_default_limit(int64_t bytes)
{
    return (size_t)min64(max64(bytes, least_default_limit), MAX_EXTENT);
}

static void lower_limit(const Lowering *lowering, Goal *goal)
{
    int64_t bytes = 0;
    for (Role role = INPUT; role <= OUTPUT; role++) {
        const fal_tensor *tensor = lowering->tensors[role].tensor;
        if (tensor)
            bytes += fal_tensor_elements(tensor) * (int64_t)fal_type_size(tensor->type);
    }
    const size_t usual = fal_default_limit(bytes);
    const size_t given = lowering->options->workspace_limit;
    goal->limit = given == FAL_WORKSPACE_DEFAULT ? usual : given < MAX_EXTENT ? given : MAX_EXTENT;
    goal->default_limit = goal->limit == usual;
}

fal_status fal_lower_layer(const fal_request *request, const fal_options *options, bool one_call,
                           Call *call)
{
    Lowering lowering = {.request = request, .options = options, .one_call = one_call};
    TRY(gather_tensors(&lowering));
    TRY(check_types(&lowering));
    TRY(check_shapes(&lowering));
    if (options->activation != FAL_ACTIVATION_NONE && request->pass != FAL_FORWARD)
        return FAIL(FAL_INVALID_VALUE,
                    "activation is %d, but must be FAL_ACTIVATION_NONE in a gradient",
                    (int)options->activation);

    memset(call, 0, sizeof *call);
    call->repeats = 1;
    call->alpha = options->alpha;
    call->beta = options->beta;
    call->negative_slope = options->negative_slope;
    lower_limit(&lowering, &call->goal);
    call->goal.algorithm = options->algorithm ? options->algorithm : "auto";
    call->goal.fast_transforms = options->fast_transforms;
    call->goal.deterministic = options->deterministic;

    Problem *problem = &call->goal.problem;
    problem->pass = lower_pass(request->pass, lowering.layer.conv.transposed);
    problem->scaled = options->alpha != 1;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every pass has that operand */
    problem->type = first_operand(&lowering).tensor->type;
    problem->activation = options->activation;
    if (options->precision != FAL_PRECISION_TF32 || problem->type == FAL_FLOAT32)
        problem->precision = options->precision;
    lower_geometry(&lowering.layer, problem);
    lower_tensors(&lowering, call);
    return fal_check_distinct(lowering.tensors[results[request->pass]]);
}
