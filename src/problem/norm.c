/* Checks and lowers the passes of a norm, and FAL_MOMENTS. */
#include "problem/arguments.h"
#include "problem/channels.h"
#include "problem/lower.h"

#include <inttypes.h>
#include <math.h>

static const char *const kinds[] = {"none", "batch", "group", "instance", "layer", "rms", "l2"};

static const char *const names[ROLES] = {
    [INPUT] = "input",
    [OUTPUT] = "output",
    [BIAS] = "bias",
    [ADDEND] = "addend",
    [SCALE] = "weight",
    [ACTIVATION_WEIGHT] = "activation_weight",
    [MOMENTS] = "moments",
    [STATISTICS] = "statistics",
    [RUNNING_MEAN] = "running_mean",
    [RUNNING_VARIANCE] = "running_variance",
    [BATCH_COUNT] = "batch_count",
    [INPUT_GRAD] = "input_grad",
    [ADDEND_GRAD] = "addend_grad",
    [SCALE_GRAD] = "weight_grad",
    [BIAS_GRAD] = "bias_grad",
    [ACTIVATION_WEIGHT_GRAD] = "activation_weight_grad",
};

static const Roles RUNNING = ROLE(RUNNING_MEAN) | ROLE(RUNNING_VARIANCE);
static const Roles PARAMETER_GRADS =
    ROLE(SCALE_GRAD) | ROLE(BIAS_GRAD) | ROLE(ACTIVATION_WEIGHT_GRAD);

/* A request on its way down. */
typedef struct {
    const fal_request *request;
    const fal_options *options;
    fal_norm norm;
    bool backward;
    Named tensors[ROLES]; /* by the problem's roles */
    fal_tensor batch_count;
    Roles given;
    Channels channels;
    int64_t pixels; /* of one sample */
} Lowering;

/* ---- Checks ---------------------------------------------------------------------------------- */

static fal_status gather_tensors(Lowering *lowering, bool one_call)
{
    const fal_request *request = lowering->request;
    const fal_norm *norm = &lowering->norm;
    fal_norm_grads grads = FAL_NORM_GRADS_INIT;
    if (lowering->backward)
        TRY(fal_read_norm_grads(request->grads, &grads));
    lowering->batch_count = (fal_tensor){
        .data = norm->batch_count, .type = FAL_FLOAT64, .rank = 1, .shape = {1}, .strides = {1}};
    const fal_tensor *const tensors[ROLES] = {
        [INPUT] = request->input,
        [OUTPUT] = request->output,
        [BIAS] = request->bias,
        [ADDEND] = lowering->options->addend,
        [SCALE] = request->weight,
        [ACTIVATION_WEIGHT] = lowering->options->activation_weight,
        [MOMENTS] = lowering->backward ? NULL : lowering->options->moments,
        [STATISTICS] = norm->statistics,
        [RUNNING_MEAN] = norm->running_mean,
        [RUNNING_VARIANCE] = norm->running_variance,
        [BATCH_COUNT] = norm->batch_count ? &lowering->batch_count : NULL,
        [INPUT_GRAD] = grads.input,
        [ADDEND_GRAD] = grads.addend,
        [SCALE_GRAD] = grads.weight,
        [BIAS_GRAD] = grads.bias,
        [ACTIVATION_WEIGHT_GRAD] = grads.activation_weight,
    };
    lowering->given = ROLE(INPUT) | ROLE(OUTPUT);
    for (Role role = 0; role < ROLES; role++) {
        lowering->tensors[role] = (Named){names[role], tensors[role]};
        lowering->given |= tensors[role] ? ROLE(role) : 0;
    }
    if (one_call && lowering->backward)
        lowering->tensors[OUTPUT].name = "output_grad";
    FOR_EACH_ROLE (role, lowering->given)
        TRY(fal_tensor_check(lowering->tensors[role]));
    return FAL_OK;
}

static fal_status check_input(Lowering *lowering)
{
    const Named input = lowering->tensors[INPUT];
    const fal_tensor *tensor = input.tensor;
    if (tensor->rank < SPATIAL || tensor->rank > DIMS)
        return FAIL(FAL_INVALID_VALUE,
                    "input has shape %s of rank %d, but must have rank 2 to 5: batch, channel, "
                    "then any spatial axes",
                    SHAPE_TEXT(tensor), tensor->rank);
    lowering->pixels = 1;
    for (int d = SPATIAL; d < tensor->rank; d++)
        lowering->pixels *= tensor->shape[d];
    if (tensor->shape[CHANNEL] == 0 || lowering->pixels == 0)
        return FAIL(FAL_INVALID_VALUE, "input has shape %s, but only the batch may have size 0",
                    SHAPE_TEXT(tensor));
    lowering->channels =
        (Channels){input.name, tensor->shape[BATCH], tensor->shape[CHANNEL], input};
    return FAL_OK;
}

static fal_status check_images(Lowering *lowering)
{
    const Named *tensors = lowering->tensors;
    const Named input = tensors[INPUT];
    const Named output = tensors[OUTPUT];
    const bool narrows =
        input.tensor->type == FAL_FLOAT32 && fal_type_size(output.tensor->type) == 2;
    if (narrows)
        lowering->channels.typed = output;
    else
        TRY(fal_tensor_check_type(output, input, true));
    TRY(fal_tensor_check_shape(output, input));
    FOR_EACH_ROLE (role, lowering->given & (ROLE(ADDEND) | ROLE(INPUT_GRAD) | ROLE(ADDEND_GRAD)))
        TRY(fal_tensor_check_like(tensors[role], role == INPUT_GRAD ? input : output));
    return FAL_OK;
}

static fal_status check_parameters(const Lowering *lowering)
{
    const Named *tensors = lowering->tensors;
    const Channels *channels = &lowering->channels;
    FOR_EACH_ROLE (role, lowering->given)
        if (is_per_channel(role) && role != ACTIVATION_WEIGHT && role != ACTIVATION_WEIGHT_GRAD)
            TRY(fal_check_per_channel(tensors[role], channels));

    const Named weight = tensors[ACTIVATION_WEIGHT];
    const Named grad = tensors[ACTIVATION_WEIGHT_GRAD];
    TRY(fal_check_activation_weight(lowering->options->activation, weight, channels));
    if (!grad.tensor)
        return FAL_OK;
    TRY(fal_check_activation_weight(lowering->options->activation, grad, channels));
    return fal_tensor_check_shape(grad, weight);
}

static fal_status check_scalars(const fal_norm *norm, const fal_options *options)
{
    TRY(fal_check_epsilon("epsilon", norm->epsilon));
    if (!isfinite(norm->momentum))
        return FAIL(FAL_INVALID_VALUE, "momentum is %g, but must be finite", norm->momentum);
    if (options->alpha != 1)
        return FAIL(FAL_INVALID_VALUE, "alpha is %g, but must be 1 in a norm", options->alpha);
    if (options->beta != 0 && !(options->beta == 1 && options->addend))
        return FAIL(FAL_INVALID_VALUE,
                    "beta is %g, but must be 0 in a norm, which adds the addend if that is given",
                    options->beta);
    if (options->scale)
        return FAIL(FAL_INVALID_VALUE,
                    "options.scale is given, but must be NULL in a norm, which has a weight");
    if (options->input_norm)
        return FAIL(FAL_INVALID_VALUE, "options.input_norm is given, but must be NULL in a norm");
    return FAL_OK;
}

/* The sets of channels that each sample has. */
static int64_t count_groups(const Lowering *lowering)
{
    const fal_norm *norm = &lowering->norm;
    return norm->kind == FAL_NORM_INSTANCE ? lowering->channels.count : norm->groups;
}

static fal_status check_kind(const Lowering *lowering)
{
    const fal_norm *norm = &lowering->norm;
    const Channels *channels = &lowering->channels;
    if (norm->kind != FAL_NORM_GROUP && norm->groups != 1)
        return FAIL(FAL_INVALID_VALUE, "groups is %" PRId64 ", but must be 1 beside kind \"%s\"",
                    norm->groups, kinds[norm->kind]);
    if (norm->groups < 1 || channels->count % norm->groups != 0)
        return FAIL(FAL_INVALID_VALUE,
                    "groups is %" PRId64 ", but must be at least 1 and divide the %" PRId64
                    " channels of input",
                    norm->groups, channels->count);

    const Roles running = lowering->given & RUNNING;
    if (norm->kind != FAL_NORM_BATCH && (norm->frozen || running))
        return FAIL(FAL_INVALID_VALUE,
                    "kind is \"%s\", but must be \"batch\" to be frozen or have running statistics",
                    kinds[norm->kind]);
    if (running != RUNNING && (norm->frozen || running))
        return FAIL(FAL_INVALID_VALUE, "%s is missing, but %s",
                    names[norm->running_mean ? RUNNING_VARIANCE : RUNNING_MEAN],
                    norm->frozen ? "a frozen norm needs it" : "the running statistics go together");
    if (norm->batch_count && !running)
        return FAIL(FAL_INVALID_VALUE, "batch_count is given, but needs running statistics");

    const bool across_samples = norm->kind == FAL_NORM_BATCH && !norm->frozen;
    if (lowering->pixels == 1 &&
        (norm->kind == FAL_NORM_INSTANCE || (across_samples && channels->batch == 1)))
        return FAIL(FAL_INVALID_VALUE,
                    "input has shape %s, but kind \"%s\" needs more than one value for each mean",
                    SHAPE_TEXT(lowering->tensors[INPUT].tensor), kinds[norm->kind]);
    return FAL_OK;
}

static fal_status check_statistics(const Lowering *lowering)
{
    const fal_norm *norm = &lowering->norm;
    const Channels *channels = &lowering->channels;
    const Named statistics = lowering->tensors[STATISTICS];
    const Named moments = lowering->tensors[MOMENTS];
    const bool grouped = norm->kind == FAL_NORM_GROUP || norm->kind == FAL_NORM_INSTANCE;
    if (!grouped && (norm->kind != FAL_NORM_BATCH || norm->frozen)) {
        if (!statistics.tensor && !moments.tensor)
            return FAL_OK;
        return FAIL(FAL_INVALID_VALUE, "%s is given, but a%s norm of kind \"%s\" takes none",
                    (moments.tensor ? moments : statistics).name, norm->frozen ? " frozen" : "",
                    kinds[norm->kind]);
    }
    if (lowering->backward && !statistics.tensor)
        return FAIL(FAL_INVALID_VALUE,
                    "statistics is missing, but beside kind \"%s\" the backward pass needs those "
                    "of the forward pass",
                    kinds[norm->kind]);

    if (!grouped) {
        TRY(fal_check_moments(moments, channels));
        const fal_tensor wanted = {.rank = 2, .shape = {2, channels->count}};
        return fal_check_statistics(statistics, channels, &wanted,
                                    "mean and variance, the channels");
    }
    fal_tensor wanted = {.rank = 3, .shape = {2, channels->batch, channels->count}};
    TRY(fal_check_statistics(moments, channels, &wanted,
                             "mean and variance, the samples, the channels"));
    wanted.shape[2] = count_groups(lowering);
    return fal_check_statistics(statistics, channels, &wanted,
                                "mean and variance, the samples, the groups");
}

/* ---- Lowering -------------------------------------------------------------------------------- */

/* Completes a call that has been started, with the tensors in `roles`. */
static void lower_problem(const Lowering *lowering, Roles roles, Call *call)
{
    const Channels *channels = &lowering->channels;
    const fal_tensor *input = lowering->tensors[INPUT].tensor;
    const fal_tensor *slopes = lowering->tensors[ACTIVATION_WEIGHT].tensor;
    const fal_tensor *moments = lowering->tensors[MOMENTS].tensor;
    Problem *problem = &call->goal.problem;
    problem->pass = lowering->request->pass;
    problem->type = channels->typed.tensor->type;
    problem->batch = channels->batch;
    problem->groups = count_groups(lowering);
    problem->in_channels = problem->out_channels = channels->count / problem->groups;
    problem->shared_activation_weight = slopes && slopes->shape[0] < channels->count;
    problem->batch_moments = moments && moments->shape[1] < channels->batch;
    for (int d = SPATIAL; d < input->rank; d++) {
        Axis *axis = &problem->axes[AXES - input->rank + d];
        axis->input = axis->output = input->shape[d];
    }
    FOR_EACH_ROLE (role, roles)
        fal_call_add(&(Placement){lowering->tensors[role], role == SCALE ? WEIGHT : role,
                                  input->rank - SPATIAL, .alignment = lowering->request->alignment},
                     role, call);
    fal_merge_pixels(problem);
    fal_call_set_limit(lowering->options, call);
}

/* Those of the given tensors that the pass reads or writes. */
static Roles used_roles(const Lowering *lowering)
{
    Roles unused = 0;
    if (lowering->norm.frozen)
        unused |= ROLE(BATCH_COUNT);
    else if (lowering->backward || lowering->channels.batch == 0)
        unused |= RUNNING | ROLE(BATCH_COUNT);
    if (lowering->backward && lowering->options->activation == FAL_ACTIVATION_NONE)
        unused |= ROLE(BIAS) | ROLE(ADDEND);
    return lowering->given & ~unused;
}

static Roles written_roles(const Lowering *lowering)
{
    if (lowering->backward)
        return ROLE(INPUT_GRAD) | ROLE(ADDEND_GRAD) | PARAMETER_GRADS;
    return ROLE(OUTPUT) | ROLE(STATISTICS) | ROLE(BATCH_COUNT) |
           (lowering->norm.frozen ? 0 : RUNNING);
}

fal_status fal_lower_norm(const fal_request *request, const fal_options *options, bool one_call,
                          Call *call)
{
    Lowering lowering = {request, options, .backward = request->pass == FAL_NORM_BACKWARD};
    const fal_norm *norm = &lowering.norm;
    TRY(fal_read_norm(request->norm, &lowering.norm));
    TRY(check_scalars(norm, options));
    TRY(gather_tensors(&lowering, one_call));
    TRY(check_input(&lowering));
    TRY(check_images(&lowering));
    TRY(check_kind(&lowering));
    TRY(check_parameters(&lowering));
    TRY(check_statistics(&lowering));

    fal_call_start(options, call);
    const Roles used = used_roles(&lowering);
    call->beta = used & ROLE(ADDEND) ? 1 : 0;
    call->epsilon = norm->epsilon;
    call->momentum = norm->momentum;
    call->goal.problem.norm = norm->kind == FAL_NORM_INSTANCE ? FAL_NORM_GROUP : norm->kind;
    call->goal.problem.frozen = norm->frozen;
    lower_problem(&lowering, used, call);
    call->results = call->tensors & written_roles(&lowering);
    FOR_EACH_ROLE (role, call->results)
        TRY(fal_check_distinct(lowering.tensors[role]));
    return FAL_OK;
}

fal_status fal_lower_moments(const fal_request *request, const fal_options *options, bool one_call,
                             Call *call)
{
    Lowering lowering = {request, options, .norm = FAL_NORM_INIT};
    lowering.tensors[INPUT] = (Named){"input", request->input};
    lowering.tensors[MOMENTS] = (Named){one_call ? "moments" : "output", request->output};
    TRY(fal_refuse_forward_options(options, "FAL_MOMENTS"));
    if (options->alpha != 1 || options->beta != 0 || options->addend)
        return FAIL(FAL_INVALID_VALUE, "alpha, beta or addend is set, but FAL_MOMENTS takes none");
    TRY(fal_tensor_check(lowering.tensors[INPUT]));
    TRY(fal_tensor_check(lowering.tensors[MOMENTS]));
    TRY(check_input(&lowering));
    TRY(fal_check_moments(lowering.tensors[MOMENTS], &lowering.channels));

    fal_call_start(options, call);
    lower_problem(&lowering, ROLE(INPUT) | ROLE(MOMENTS), call);
    call->arguments[MOMENTS].source = OUTPUT;
    call->results = call->tensors & ROLE(MOMENTS);
    return FAL_OK;
}
